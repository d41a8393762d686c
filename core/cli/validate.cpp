#include <nlohmann/json.hpp>

#include "cli/shared.hpp"

namespace looptap::cli {

void validate(const ConfigArgs& config, bool json) {
  const registry::Plan plan = load_plan(config.file, config.options, registry::Purpose::validate);
  print_warnings(plan.warnings);
  if (json) {
    print_json(to_json(plan.resolved));
    return;
  }
  std::string used = plan.schedule ? plan.schedule->label : "";
  for (const auto* entries : {&plan.handlers, &plan.sources, &plan.callbacks, &plan.stores}) {
    for (const registry::Entry& entry : *entries) used += (used.empty() ? "" : ", ") + entry.label;
  }
  std::printf("%s is valid, and switches on %s\n", config.file.c_str(),
              used.empty() ? "nothing" : used.c_str());
}

}  // namespace looptap::cli
