#include <unistd.h>

#include "base/log.hpp"
#include "cli/preload.hpp"
#include "cli/shared.hpp"
#include "config/assignments.hpp"
#include "config/document.hpp"

namespace looptap::cli {

void run(ConfigArgs config, const std::vector<std::string>& command, bool children) {
  if (config.file.empty()) config.file = built_in_config();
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

  children ? preload_into_children() : preload_if_needed(command.front());
  exec_program(command);
}

void observe_child(const std::string& file, const std::vector<std::string>& command) {
  try {
    preload_if_needed(file);
  } catch (const ConfigError& error) {
    base::log(LOOPTAP_LOG_WARNING, error.what() + std::string(". It runs unobserved"));
  }
  setenv("LOOPTAP_CHECKED_PROCESS", std::to_string(getpid()).c_str(), 1);
  exec_program(command, file);
}

}  // namespace looptap::cli
