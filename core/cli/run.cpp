#include <unistd.h>

#include "bridge/unobserved.hpp"
#include "cli/gate.hpp"
#include "cli/libtorch/binding.hpp"
#include "cli/libtorch/program.hpp"
#include "cli/preload.hpp"
#include "cli/python.hpp"
#include "cli/shared.hpp"
#include "config/assignments.hpp"
#include "config/document.hpp"
#include "runtime/ranks/launcher.hpp"

namespace looptap::cli {
namespace {

void prepare_observing(const registry::Plan& plan, const std::vector<std::string>& command,
                       bool children) {
  const bool is_script = is_python(find_on_path(command.front()));
  if (is_script) require_observable(command);
  if (is_script || children) observe_python(plan);
  // Such a launcher starts programs that are no scripts.
  const bool starts_programs = std::ranges::count(command, "--no-python") > 0;
  if (children) {
    preload_into_children();
  } else if (!is_script || starts_programs) {
    preload_if_needed(command.front());
  }
}

}  // namespace

void run(ConfigArgs config, std::vector<std::string> command, bool children) {
  choose_interpreter(command);
  if (config.file.empty()) config.file = base::shipped_config();
  // Now, so that it fails before a slow start-up.
  const registry::Plan plan = load_plan(config.file, config.options, registry::Purpose::tool);
  if (plan.has_gate) fork_behind_gate(plan.resolved.find_path("checks.fail_on")->text);

  const ConfigOptions& options = config.options;
  std::string assignments = config::environment("LOOPTAP_SET");
  for (const std::string& assignment : options.set) {
    assignments += "\n" + config::quote_assignment(assignment);
  }
  setenv("LOOPTAP_CONFIG", std::filesystem::absolute(config.file).c_str(), 1);
  setenv("LOOPTAP_SECTION", options.section.c_str(), 1);
  setenv("LOOPTAP_SET", assignments.c_str(), 1);
  if (!options.experiment.empty()) setenv("LOOPTAP_EXPERIMENT", options.experiment.c_str(), 1);
  setenv("LOOPTAP_JOB", runtime::name_of_process(getpid()).c_str(), 1);
  plan.is_best_effort() ? setenv("LOOPTAP_BEST_EFFORT", "1", 1) : unsetenv("LOOPTAP_BEST_EFFORT");

  try {
    prepare_observing(plan, command, children);
  } catch (const std::exception& error) {
    if (!plan.is_best_effort()) throw;
    bridge::warn_of_unobserved(error.what());
  }
  exec_program(command);
}

void print_binding(const std::string& torch) {
  try {
    std::puts(require_binding(libtorch_in(torch), Binding::preload).c_str());
  } catch (const std::exception& error) {
    if (config::environment("LOOPTAP_BEST_EFFORT").empty()) throw;
    bridge::warn_of_unobserved(error.what());
    _exit(2);
  }
}

void observe_child(const std::string& file, const std::vector<std::string>& command) {
  try {
    preload_if_needed(file);
  } catch (const std::exception& error) {
    bridge::warn_of_unobserved(error.what());
  }
  setenv("LOOPTAP_CHECKED_PROCESS", std::to_string(getpid()).c_str(), 1);
  exec_program(command, file);
}

}  // namespace looptap::cli
