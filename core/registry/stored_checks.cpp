// The checks for a run that is in its folder: those of its own config, under a command's flags.
#include <looptap/plugin/files/home_folder.hpp>

#include "config/document.hpp"
#include "config/inherits.hpp"
#include "config/overlay.hpp"
#include "config/yaml_reader.hpp"
#include "registry/checks.hpp"

namespace looptap::registry {
namespace {

namespace fs = std::filesystem;
using config::Node;

/// A run folder may come from a stranger, and must not bring code along. looptap writes absolute
/// paths, so the only ones that could lead to such code start in the folder or go through /proc.
bool is_trusted(const fs::path& plugins, const fs::path& run_folder) {
  std::error_code unreadable;
  const fs::path real = fs::canonical(plugins, unreadable);
  const std::string written = plugins.lexically_normal().string();
  return plugins.is_absolute() && !unreadable && !written.starts_with("/proc/") &&
         !written.starts_with("/dev/fd/") && std::ranges::count(plugins, "..") == 0 &&
         std::ranges::mismatch(run_folder, real).in1 != run_folder.end();
}

/// Adds the words of a flag to a list.
void append(Node& list, const std::vector<std::string>& words, const char* flag) {
  if (!list.is_list()) {
    Node only = Node::of(Node::Kind::list, list.origin);
    only.children.push_back(list);
    list.assign(std::move(only));
  }
  std::erase_if(list.children, std::mem_fn(&Node::is_null));
  for (const std::string& word : words)
    list.children.push_back(Node::string(word, config::Origin::named(flag)));
}

void apply(const CheckChoices& choices, Node& block, std::vector<fs::path>& plugin_paths) {
  config::Diagnostics diagnostics;
  const Node root = choices.config_file.empty()
                        ? Node::of(Node::Kind::map, config::Origin::named("the command"))
                        : config::read_file(expand_home(choices.config_file), diagnostics);
  const Plan plan = make_plan(root, choices.options, Purpose::judge);
  plugin_paths.insert(plugin_paths.begin(), plan.plugin_paths.begin(), plan.plugin_paths.end());
  if (!choices.config_file.empty()) block = Node();
  if (const Node* given = plan.resolved.find("checks")) config::overlay(block, *given);
  if (!block.is_map() && !block.is_null()) return;
  if (block.find("ignore") == nullptr) block.set("ignore", Node());
  if (!choices.select.empty()) append(block.set("select", Node()), choices.select, "--select");
  append(*block.find("ignore"), choices.ignore, "--ignore");
  if (!choices.fail_on.empty()) block.set("fail_on", Node::string(choices.fail_on));
}

}  // namespace

Checks checks_for_run(const fs::path& folder, const std::string& stored,
                      const CheckChoices& choices) {
  const std::string source = folder / "resolved_config.yaml";
  std::vector<std::string> problems;
  Node root;
  try {
    root = config::read_yaml(stored, source);
  } catch (const ConfigError& error) {
    problems.emplace_back(error.what());
  }
  std::vector<fs::path> plugin_paths;
  const Node stored_paths = root.take("plugin_paths").value_or(Node());
  for (const Node& path : stored_paths.children) {
    if (is_trusted(path.text, folder)) plugin_paths.emplace_back(path.text);
  }
  Node block = root.take("checks").value_or(Node());
  apply(choices, block, plugin_paths);

  config::Diagnostics diagnostics;
  EntryChecker checker(Catalog(plugin_paths), Purpose::tool, diagnostics);
  Checks checks = read_checks(block, checker, diagnostics);
  // The run must open even where its own checks are not installed.
  std::ranges::move(diagnostics.take_errors_in(source), std::back_inserter(problems));
  diagnostics.throw_if_failed();
  checks.has_gate = checks.has_gate || !choices.select.empty();
  checks.problems = std::move(problems);
  return checks;
}

}  // namespace looptap::registry
