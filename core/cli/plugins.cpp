#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cli/shared.hpp"
#include "registry/keys.hpp"
#include "support/text/text.hpp"

namespace looptap::cli {
namespace {

using registry::Plugin;

/// Its own options and the host's, under the keys that a config has for them.
std::vector<config::Option> options_of(const Plugin& plugin) {
  if (!plugin.is_trace_source()) return registry::all_options(plugin);
  std::vector<config::Option> options = registry::source_options(plugin);
  for (config::Option& option : options) {
    option.name = plugin.name + "_" + option.name;
    for (std::string& alias : option.aliases) alias = plugin.name + "_" + alias;
  }
  return options;
}

Json describe(const Plugin& plugin) {
  Json commands = Json::array();
  for (const registry::Command& command : plugin.commands)
    commands.push_back({{"name", command.name}, {"help", command.help}});
  return {{"name", plugin.name},        {"kind", registry::kind_key(plugin.kind)},
          {"summary", plugin.summary},  {"file", plugin.file.string()},
          {"needs", plugin.extensions}, {"options", options_to_json(options_of(plugin))},
          {"commands", commands}};
}

void print_in_full(const Plugin& plugin) {
  fmt::print("{} ({}, {})\n{}\n", plugin.name, kind_words(plugin.kind), plugin.file.string(),
             plugin.summary);
  print_options(options_of(plugin));
  for (const Plugin& rule : plugin.rules)
    fmt::print("\n  looptap explain {}\n      {}\n", rule.name, rule.summary);
  for (const registry::Command& command : plugin.commands)
    fmt::print("\n  looptap ctl RUN_FOLDER {}\n      {}\n", command.name, command.help);
}

}  // namespace

void plugins(const ConfigArgs& config, const std::string& name, bool json) {
  std::vector<const Plugin*> chosen = installed_plugins(config, name);
  std::vector<std::string> names;
  std::size_t width = 0;
  for (const Plugin* plugin : chosen)
    width = std::max(width, names.emplace_back(plugin->name).size());
  if (!name.empty()) {
    std::erase_if(chosen, [&](const Plugin* plugin) { return plugin->name != name; });
    if (chosen.empty()) {
      throw ConfigError(fmt::format("there is no plugin '{}'; {}", name, suggest(name, names)));
    }
  }

  Json all = Json::array();
  for (const Plugin* plugin : chosen) {
    if (json) {
      all.push_back(describe(*plugin));
    } else if (name.empty()) {
      fmt::print("{:<{}}  {:<13}  {}\n", plugin->name, width, kind_words(plugin->kind),
                 plugin->summary);
    } else {
      print_in_full(*plugin);
    }
  }
  if (json) print_json(all);
}

}  // namespace looptap::cli
