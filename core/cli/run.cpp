#include "cli/preload.hpp"
#include "cli/shared.hpp"
#include "config/assignments.hpp"
#include "config/document.hpp"

namespace looptap::cli {

void run(const ConfigArgs& config, const std::vector<std::string>& command) {
  load_plan(config.file, config.options, registry::Purpose::tool);  // fail before a slow start-up

  const ConfigOptions& options = config.options;
  std::string assignments = config::environment("LOOPTAP_SET");
  for (const std::string& assignment : options.set) {
    assignments += "\n" + config::quote_assignment(assignment);
  }
  setenv("LOOPTAP_CONFIG", std::filesystem::absolute(config.file).c_str(), 1);
  setenv("LOOPTAP_SECTION", options.section.c_str(), 1);
  setenv("LOOPTAP_SET", assignments.c_str(), 1);
  if (!options.experiment.empty()) setenv("LOOPTAP_EXPERIMENT", options.experiment.c_str(), 1);

  preload_if_needed(command.front());
  exec_program(command);
}

}  // namespace looptap::cli
