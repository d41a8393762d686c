#include "cli/shared.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "base/log.hpp"
#include "config/scalars.hpp"
#include "config/yaml_writer.hpp"
#include "registry/catalog.hpp"

namespace looptap::cli {

Json to_json(const config::Node& node) {
  if (node.is_null()) return nullptr;
  if (node.is_scalar()) {
    if (node.quoted) return node.text;
    if (const auto whole = config::parse_int(node.text)) return *whole;
    if (const auto large = config::parse_unsigned(node.text)) return *large;
    if (const auto number = config::parse_float(node.text)) return *number;
    if (const auto flag = config::parse_bool(node.text)) return *flag;
    return node.text;
  }
  Json json = node.is_map() ? Json::object() : Json::array();
  for (const config::Node& child : node.children) {
    (node.is_map() ? json[child.key] : json.emplace_back()) = to_json(child);
  }
  return json;
}

void print_json(const Json& json) {
  std::puts(json.dump(2, ' ', false, Json::error_handler_t::replace).c_str());
}

void print_warnings(const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) base::log(LOOPTAP_LOG_WARNING, warning);
}

std::vector<const registry::Plugin*> installed_plugins(const ConfigArgs& config,
                                                       const std::string& only) {
  std::vector<std::filesystem::path> folders;
  if (!config.file.empty()) {
    folders = load_plan(config.file, config.options, registry::Purpose::find_plugins).plugin_paths;
  }
  config::Diagnostics diagnostics;
  auto plugins = registry::Catalog(folders).all(diagnostics, only);
  print_warnings(diagnostics.warnings());
  return plugins;
}

std::vector<const registry::Plugin*> rules_in(const std::vector<const registry::Plugin*>& plugins) {
  std::vector<const registry::Plugin*> rules;
  for (const auto& checks : {registry::built_in_checks(), plugins}) {
    for (const registry::Plugin* check : checks) {
      for (const registry::Plugin& rule : check->rules) rules.push_back(&rule);
    }
  }
  std::ranges::stable_partition(
      rules, [](const auto* rule) { return rule->group == registry::training_group; });
  return rules;
}

Json options_to_json(const std::vector<config::Option>& declared) {
  Json options = Json::array();
  for (const config::Option& option : declared) {
    Json& entry = options.emplace_back(
        Json{{"name", option.name}, {"takes", option.expectation()}, {"help", option.help}});
    if (option.fallback) entry["default"] = to_json(*option.fallback);
    if (!option.aliases.empty()) entry["aliases"] = option.aliases;
  }
  return options;
}

void print_options(const std::vector<config::Option>& options) {
  for (const config::Option& option : options) {
    fmt::print("\n  {}: {}\n      {}\n      Takes {}.\n", option.name,
               option.fallback ? config::to_flow_yaml(*option.fallback) : "(required)", option.help,
               option.expectation());
    for (const std::string& alias : option.aliases) fmt::print("      Also called {}.\n", alias);
  }
}

std::shared_ptr<registry::Instance> start_alone(const registry::Entry& entry,
                                                const looptap_run_info& run) {
  config::Diagnostics diagnostics;
  auto instance = registry::Instance::create(entry, diagnostics);
  diagnostics.throw_if_failed();
  instance->host().run = &run;
  instance->host().remove_file = [](const looptap_host*, const char* path) { std::remove(path); };
  if (const auto failure = instance->call(instance->functions().start)) {
    instance->report(*failure, diagnostics);
  }
  diagnostics.throw_if_failed();
  return instance;
}

void exec_program(std::vector<std::string> command, const std::string& file) {
  std::vector<char*> argv(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i) argv[i] = command[i].data();
  execvp(file.empty() ? argv.front() : file.c_str(), argv.data());
  throw ConfigError("cannot run " + command.front() + ": " + std::strerror(errno));
}

}  // namespace looptap::cli
