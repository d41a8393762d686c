#include "registry/live_change.hpp"

#include <fmt/format.h>

#include "config/assignments.hpp"
#include "config/composer.hpp"
#include "config/yaml_reader.hpp"
#include "config/yaml_writer.hpp"
#include "support/text/text.hpp"

namespace looptap::registry {
namespace {

using config::Node;

constexpr const char* what_can_change =
    "a running job takes only a new schedule, or 'enabled' for what its config already has";

void check_plugin_changes(const Node& changes, const Node* running,
                          config::Diagnostics& diagnostics) {
  if (!changes.is_map() || changes.was_list) {
    diagnostics.error(changes.origin,
                      fmt::format("'{}' cannot be replaced; {}", changes.key, what_can_change));
    return;
  }
  for (const Node& plugin : changes.children) {
    if (running == nullptr || running->find(plugin.key) == nullptr) {
      diagnostics.error(
          plugin.origin,
          fmt::format("the job has no '{}' in '{}'; {}", plugin.key, changes.key,
                      suggest(plugin.key,
                              running != nullptr ? running->keys() : std::vector<std::string>())));
    }
    for (const std::string& key : plugin.keys()) {
      if (key != "enabled" && key != "schedule") {
        diagnostics.error(plugin.origin,
                          fmt::format("'{}' cannot be changed; {}", key, what_can_change));
      }
    }
  }
}

/// The `enabled` of a block, or of a trace source under `profiler:`.
bool is_switch(const Node& change, const std::string& block) {
  if (block.empty()) return false;
  if (change.key == "enabled") return true;
  return block == "profiler" && change.key != "prof_trace_handlers" &&
         (change.key.ends_with("_enabled") || change.keys() == std::vector<std::string>{"enabled"});
}

void check_changes(const Node& changes, const Node& running, config::Diagnostics& diagnostics) {
  for (const Node& change : changes.children) {
    const std::string& key = change.key;
    const Node* current = running.find(key);
    if (is_switch(change, changes.key) || key == "prof_schedule") continue;
    if (key == "callbacks" || key == "forward_hooks" || key == "prof_trace_handlers") {
      check_plugin_changes(change, current, diagnostics);
    } else if ((key == "profiler" || key == "debugging") && current != nullptr) {
      check_changes(change, *current, diagnostics);
    } else {
      diagnostics.error(change.origin,
                        fmt::format("'{}' cannot be changed; {}", key, what_can_change));
    }
  }
}

}  // namespace

Plan change_plan(const Plan& running, const std::vector<std::string>& assignments) {
  Node root = config::read_yaml(config::to_yaml_with_secrets(running.resolved), "the job's config");
  Node shaped = root;
  config::Diagnostics diagnostics;
  config::translate_dialects(shaped, diagnostics);
  for (const std::string& assignment : assignments) {
    std::optional<Node> changes = config::parse_assignment(assignment, "set", diagnostics);
    if (!changes) continue;
    config::translate_dialects(*changes, diagnostics);
    check_changes(*changes, shaped, diagnostics);
  }
  diagnostics.throw_if_failed();
  Plan plan = make_plan(root, {.set = assignments}, Purpose::change);
  if (plan.enable_determinism != running.enable_determinism) {
    throw ConfigError(
        "that would change 'enable_determinism', and with it the training; switch the hooks one by "
        "one");
  }
  return plan;
}

}  // namespace looptap::registry
