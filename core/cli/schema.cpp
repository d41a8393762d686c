// The JSON Schema of a config, for editors. It takes what the checks take, as far as a schema can
// say: the other dialects, numbers in quotes, and a ${reference} in place of any value.
#include <nlohmann/json.hpp>
#include <set>

#include "cli/shared.hpp"
#include "config/composer.hpp"
#include "config/composer_monitors.hpp"
#include "registry/keys.hpp"

namespace looptap::cli {
namespace {

using config::Option;
using config::Type;
using registry::Kind;
using Plugins = std::vector<const registry::Plugin*>;

Json link_to(const std::string& name) { return {{"$ref", "#/definitions/" + name}}; }
Json of_type(const char* type) { return {{"type", type}}; }
Json text_like(const std::string& pattern) { return {{"type", "string"}, {"pattern", pattern}}; }

Json any_of(std::vector<Json> forms) {
  forms.push_back(link_to("reference"));
  return {{"anyOf", forms}};
}

Json number_in_range(const char* type, const Option& option) {
  Json schema = of_type(type);
  if (option.min) schema["minimum"] = *option.min;
  if (option.max) schema["maximum"] = *option.max;
  return schema;
}

std::vector<Json> scalar_forms(const Option& option) {
  const std::string sign = option.min.value_or(-1) < 0 ? "^[-+]?" : "^[+]?";
  switch (option.type) {
    case Type::boolean:
      return {of_type("boolean"), link_to("switch")};
    case Type::integer:
    case Type::seed:
      return {number_in_range("integer", option),
              text_like(sign + "[0-9][0-9_]*([.]0*|([.][0-9]+)?[eE][+]?[0-9]+)?$")};
    case Type::number:
      return {number_in_range("number", option),
              text_like(sign + "[0-9_]*[.]?[0-9_]+([eE][-+]?[0-9]+)?$")};
    case Type::bytes:
      return {number_in_range("number", option),
              text_like("^[0-9][0-9_.]* *(([kKmMgGtT][iI]?)?[bB])?$")};
    case Type::text:
      break;
  }
  if (!option.choices.empty()) return {Json{{"enum", option.choices}}};
  return {Json{{"type", {"string", "number", "boolean"}}}};
}

Json option_schema(const Option& option) {
  std::vector<Json> forms = scalar_forms(option);
  if (option.list) forms.push_back({{"type", "array"}, {"items", any_of(forms)}});
  if (option.nullable) forms.push_back({{"enum", {nullptr, "None", ""}}});
  Json schema{{"description", option.help}};
  if (option.fallback) schema["default"] = to_json(*option.fallback);
  schema.update(any_of(forms));
  return schema;
}

Json block(const std::vector<Option>& options, const std::string& prefix = "") {
  Json schema{{"type", {"object", "null"}}, {"additionalProperties", false}};
  Json& properties = schema["properties"];
  for (const Option& option : options) {
    properties[prefix + option.name] = option_schema(option);
    for (const std::string& alias : option.aliases)
      properties[prefix + alias] = option_schema(option);
  }
  properties["inherits"] = link_to("inherits");
  return schema;
}

void add_aliases(Json& properties, std::span<const config::Alias> aliases) {
  for (const auto& [theirs, ours] : aliases) {
    if (properties.contains(ours))
      properties[std::string(theirs)] = Json(properties[std::string(ours)]);
  }
}

std::string definition_name(const registry::Plugin& plugin) {
  return registry::kind_key(plugin.kind) + "." + plugin.name;
}

Json plugin_schema(const registry::Plugin& plugin) {
  Json schema = block(registry::all_options(plugin));
  Json& properties = schema["properties"];
  if (plugin.takes_schedule()) properties["schedule"] = link_to("schedule");
  if (plugin.name == config::ignored_monitor_option.first)
    properties[config::ignored_monitor_option.second] = true;
  Json whole{{"description", plugin.summary}};
  whole.update(any_of({schema}));
  return whole;
}

/// A map from plugin names to their options, and the bare names.
std::pair<Json, Json> by_name(const Plugins& plugins, Kind kind) {
  Json map{{"type", "object"}, {"additionalProperties", false}, {"properties", Json::object()}};
  Json names = Json::array();
  for (const registry::Plugin* plugin : plugins) {
    if (plugin->kind != kind) continue;
    names.push_back(plugin->name);
    map["properties"][plugin->name] = link_to(definition_name(*plugin));
    map["patternProperties"]["^" + plugin->name + "[+]"] = link_to(definition_name(*plugin));
  }
  for (const char* name : config::translated_monitors) {
    if (kind != Kind::callback || map["properties"].contains(name)) continue;
    names.push_back(name);
    map["properties"][name] = true;
  }
  return {map, names.empty() ? Json(false) : Json{{"enum", names}}};
}

Json with_one_key(Json map) {
  map["minProperties"] = map["maxProperties"] = 1;
  return map;
}

Json plugin_list(const Plugins& plugins, Kind kind) {
  auto [map, name] = by_name(plugins, kind);
  const Json list{{"type", "array"}, {"items", any_of({with_one_key(map), name})}};
  map["properties"]["inherits"] = link_to("inherits");
  return any_of({list, map, name, of_type("null")});
}

/// The keys of `profiler:`, of which Composer's older form has most at the top level.
Json profiler_keys(const Plugins& plugins) {
  // LLM Foundry gives the options of its schedule and handler without naming the plugins.
  const Json unnamed_schedule = link_to("schedule." + std::string(config::foundry_schedule));
  Json keys{{"prof_schedule", {{"anyOf", {link_to("schedule"), unnamed_schedule}}}},
            {"prof_trace_handlers", link_to("trace_handlers")}};
  for (const registry::Plugin* plugin : plugins) {
    if (!plugin->is_trace_source()) continue;
    keys.update(block(registry::source_options(*plugin), plugin->name + "_")["properties"]);
    keys[plugin->name] = {
        {"anyOf", {link_to(definition_name(*plugin)), of_type("boolean"), link_to("switch")}}};
  }
  add_aliases(keys, config::profiler_aliases);
  keys[std::string(config::foundry_handler.theirs)] =
      link_to("trace_handler." + std::string(config::foundry_handler.ours));
  for (const std::string_view key : config::ignored_profiler_keys) keys[std::string(key)] = true;
  return keys;
}

Json checks_schema(const Plugins& plugins) {
  Json schema = block(registry::checks_options());
  Json rules{{"type", {"object", "null"}}, {"additionalProperties", false}};
  std::set<std::string> names;
  for (const registry::Plugin* rule : rules_in(plugins)) {
    names.insert({rule->name, rule->group});
    (rules["properties"][rule->name] = block(rule->options))["description"] = rule->summary;
  }
  for (const registry::Plugin* plugin : plugins) {
    if (plugin->kind == Kind::check) names.insert(plugin->name);
  }
  const auto one_or_many = [](std::vector<Json> forms) {
    forms.push_back({{"type", "array"}, {"items", any_of(forms)}});
    return any_of(forms);
  };
  const Json id{{"anyOf", {Json{{"enum", names}}, text_like("[, ]")}}};
  const Json by_module{
      {"type", "object"},
      {"propertyNames", {{"enum", names}}},
      {"additionalProperties", block({{.name = "module",
                                       .help = "Patterns of the modules to ignore it for.",
                                       .list = true,
                                       .aliases = {"modules"}}})}};
  Json& properties = schema["properties"];
  properties["select"].update(one_or_many({id}));
  properties["ignore"] = one_or_many({id, by_module, of_type("null")});
  properties["ignore"]["description"] =
      "Rules or groups to leave out, as in [a, {b: {module: head}}].";
  properties["rules"] = any_of({rules});
  return any_of({schema});
}

Json config_schema(const Plugins& plugins) {
  Json schema = block(registry::top_level_options());
  Json& properties = schema["properties"];
  properties["variables"] = {
      {"description", "Free-form: for ${variables.name}, and for the program."},
      {"type", {"object", "null"}}};
  properties["profiler"] = any_of({link_to("profiler")});
  Json debugging = block(registry::debugging_options());
  debugging["properties"]["forward_hooks"] = link_to("callbacks");
  properties["debugging"] = any_of({debugging});
  properties["callbacks"] = link_to("callbacks");
  properties["checks"] = checks_schema(plugins);
  properties["stores"] = plugin_list(plugins, Kind::store);
  properties["experiments"] = {{"description", "Overlays, chosen by name."},
                               {"type", {"object", "null"}},
                               {"properties", {{"inherits", link_to("inherits")}}},
                               {"additionalProperties", {{"$ref", "#"}}}};
  const Json keys = profiler_keys(plugins);
  for (const auto& [key, value] : keys.items()) {
    if (config::may_stand_at_top_level(key)) {
      properties[key] = link_to("profiler/properties/" + key);
    }
  }
  return schema;
}

}  // namespace

void schema(const ConfigArgs& config) {
  const Plugins plugins = installed_plugins(config);
  Json schema{{"$schema", "http://json-schema.org/draft-07/schema#"}, {"title", "looptap config"}};
  schema.update(config_schema(plugins));

  Json definitions;
  definitions["reference"] = text_like("[$][{].+[}]");
  definitions["switch"] = {{"enum",
                            {0, 1, "true", "false", "yes", "no", "on", "off", "True", "False",
                             "Yes", "No", "On", "Off", "YES", "NO", "ON", "OFF"}}};
  definitions["inherits"] = {
      {"description", "Files to start from, relative to this one; or checkup."},
      {"type", {"string", "array", "null"}},
      {"items", of_type("string")}};
  definitions["profiler"] = block(registry::profiler_options());
  definitions["profiler"]["properties"].update(profiler_keys(plugins));
  const auto [schedules, schedule_name] = by_name(plugins, Kind::schedule);
  definitions["schedule"] = any_of({with_one_key(schedules), schedule_name, of_type("null")});
  definitions["trace_handlers"] = plugin_list(plugins, Kind::trace_handler);
  definitions["callbacks"] = plugin_list(plugins, Kind::callback);
  for (const registry::Plugin* plugin : plugins)
    definitions[definition_name(*plugin)] = plugin_schema(*plugin);
  schema["definitions"] = definitions;
  print_json(schema);
}

}  // namespace looptap::cli
