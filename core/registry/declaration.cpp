#include "registry/declaration.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "config/yaml_reader.hpp"
#include "support/text/text.hpp"

namespace looptap::registry {
namespace {

constexpr std::array<std::string_view, 6> host_keys = {
    "enabled", "schedule", "ranks", "full_steps_only", "queue_size", "when_full"};
constexpr std::array<std::string_view, 3> host_commands = {"status", "capture", "set"};

void require(bool condition, const std::string& problem) {
  if (!condition) throw std::runtime_error(problem);
}

std::string text_or_empty(const char* text) { return text != nullptr ? text : ""; }

std::vector<std::string> strings(const char* const* list) {
  std::vector<std::string> all;
  for (; list != nullptr && *list != nullptr; ++list) all.emplace_back(*list);
  return all;
}

config::Type read_type(const looptap_option& declared) {
  switch (declared.type) {
    case LOOPTAP_BOOL:
      return config::Type::boolean;
    case LOOPTAP_INT:
      return (declared.flags & LOOPTAP_OPTION_BYTES) != 0 ? config::Type::bytes
                                                          : config::Type::integer;
    case LOOPTAP_FLOAT:
      return config::Type::number;
    case LOOPTAP_TEXT:
      return config::Type::text;
    default:
      throw std::runtime_error(fmt::format("its option '{}' has no valid type", declared.name));
  }
}

/// `taken` holds the names of its kind that the plugin has declared so far.
void check_name(const char* kind, const std::string& name,
                std::span<const std::string_view> reserved, std::set<std::string>& taken) {
  require(is_identifier(name),
          fmt::format("its {} '{}' needs a name of letters, digits and _", kind, name));
  require(std::ranges::count(reserved, name) == 0,
          fmt::format("its {} '{}' has a name that looptap reserves; rename it", kind, name));
  require(taken.insert(name).second, fmt::format("it declares the {} '{}' twice", kind, name));
}

std::vector<Command> read_commands(const looptap_descriptor& declared) {
  std::vector<Command> commands;
  std::set<std::string> names;
  for (const auto* const* it = declared.commands; it != nullptr && *it != nullptr; ++it) {
    const looptap_command& command = **it;
    commands.push_back({text_or_empty(command.name), text_or_empty(command.help)});
    check_name("command", commands.back().name, host_commands, names);
    require(declared.on_request != nullptr, "a plugin with commands needs an on_request function");
    require(declared.kind == LOOPTAP_TRACE_HANDLER || declared.kind == LOOPTAP_CALLBACK,
            "only a trace handler or a callback can have a command");
  }
  return commands;
}

config::Option read_option(const looptap_option& declared) {
  config::Option option{.name = text_or_empty(declared.name)};
  option.aliases = strings(declared.aliases);
  option.type = read_type(declared);
  option.help = text_or_empty(declared.help);
  option.nullable = (declared.flags & LOOPTAP_OPTION_NULLABLE) != 0;
  option.list = (declared.flags & LOOPTAP_OPTION_LIST) != 0;
  if ((declared.flags & LOOPTAP_OPTION_MIN) != 0) option.min = declared.min;
  if ((declared.flags & LOOPTAP_OPTION_MAX) != 0) option.max = declared.max;
  option.choices = strings(declared.choices);
  if (declared.default_yaml != nullptr) {
    const std::string source = fmt::format("the default of '{}'", option.name);
    config::Node given = config::read_yaml(declared.default_yaml, source);
    given.origin = config::Origin::named("a default is not valid");
    config::Diagnostics diagnostics;
    option.fallback = config::check_value(given, option, option.name, diagnostics);
    diagnostics.throw_if_failed();
  }
  return option;
}

std::vector<Plugin> read_rules(const looptap_descriptor& check) {
  std::vector<Plugin> rules;
  std::set<std::string> ids;
  for (const auto* const* it = check.rules; it != nullptr && *it != nullptr; ++it) {
    require((*it)->kind == LOOPTAP_RULE && (*it)->judge != nullptr,
            "each of a check's rules must be of the kind LOOPTAP_RULE, with a judge function");
    Plugin& rule = rules.emplace_back(read_declaration(*it));
    check_name("rule", rule.name, {}, ids);
    const looptap_rule& declared = *rule.descriptor.rule;
    require(
        declared.severity >= LOOPTAP_SEVERITY_ERROR && declared.severity <= LOOPTAP_SEVERITY_NOTE,
        fmt::format("its rule '{}' has no valid severity", rule.name));
    rule.group = text_or_empty(declared.group).empty() ? check.name : declared.group;
  }
  require(!rules.empty(), "a check needs at least one rule");
  return rules;
}

}  // namespace

Plugin read_declaration(const looptap_descriptor* descriptor) {
  if (descriptor == nullptr) throw std::runtime_error("its looptap_plugin() returned NULL");
  Plugin plugin;
  // Only these first fields are sure to be where this version has them.
  require(descriptor->abi_version > 0, "its descriptor must set size and abi_version");
  require(descriptor->abi_version == LOOPTAP_ABI_VERSION,
          fmt::format("it was built for plugin ABI {}, and this looptap has ABI {}; {}rebuild the "
                      "plugin with this looptap's headers",
                      descriptor->abi_version, LOOPTAP_ABI_VERSION,
                      descriptor->abi_version > LOOPTAP_ABI_VERSION ? "upgrade looptap, or " : ""));
  const looptap_descriptor& declared = plugin.descriptor = *descriptor;
  require(declared.kind >= LOOPTAP_SCHEDULE && declared.kind <= LOOPTAP_RULE,
          fmt::format("its kind, {}, is not one that looptap knows", declared.kind));

  plugin.kind = static_cast<Kind>(declared.kind);
  plugin.name = text_or_empty(declared.name);
  plugin.summary = text_or_empty(declared.summary);
  plugin.extensions = strings(declared.extensions);
  plugin.schemes = strings(declared.schemes);
  if (declared.default_schedule != nullptr) {
    plugin.default_schedule = config::read_yaml(declared.default_schedule,
                                                "the default schedule of '" + plugin.name + "'");
    if (plugin.default_schedule.is_scalar())
      plugin.default_schedule =
          config::wrap(plugin.default_schedule.text,
                       config::Node::of(config::Node::Kind::null, plugin.default_schedule.origin));
  }
  require(plugin.kind != Kind::rule || (declared.rule != nullptr && !plugin.name.empty()),
          "a rule must call spec.rule() with its id, in describe()");
  require(plugin.kind != Kind::store || declared.put != nullptr, "a store needs a put function");
  require(is_identifier(plugin.name),
          fmt::format("its name, '{}', must be letters, digits and _", plugin.name));
  if (plugin.kind == Kind::check) {
    plugin.rules = read_rules(declared);
    return plugin;
  }
  require(declared.create != nullptr, "its descriptor has no create function");
  require(plugin.kind != Kind::schedule || declared.action != nullptr,
          "a schedule needs an action function");
  require(plugin.kind != Kind::trace_handler || declared.on_records != nullptr,
          "a trace handler needs an on_records function");

  std::set<std::string> names;
  for (const auto* const* it = declared.options; it != nullptr && *it != nullptr; ++it) {
    const looptap_option& option = **it;
    check_name("option", text_or_empty(option.name), host_keys, names);
    for (const std::string& alias : strings(option.aliases))
      check_name("option", alias, host_keys, names);
    plugin.options.push_back(read_option(option));
  }
  require(declared.guard_option == nullptr || names.contains(declared.guard_option),
          "the option that makes it a guard is not one of its options");
  require(declared.exactness == 0 || (declared.exactness <= LOOPTAP_LOWER_PRECISION &&
                                      plugin.kind == Kind::callback && names.contains("dry_run")),
          "a speed-up is a callback with a valid exactness, and with the option 'dry_run'");
  plugin.commands = read_commands(declared);
  return plugin;
}

}  // namespace looptap::registry
