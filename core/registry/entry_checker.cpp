#include "registry/entry_checker.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "config/composer.hpp"
#include "config/overlay.hpp"
#include "config/scalars.hpp"
#include "config/source_keys.hpp"
#include "registry/extensions.hpp"
#include "registry/instance.hpp"
#include "registry/keys.hpp"

namespace looptap::registry {
namespace {

using config::Node;

bool says_off(const Node& body) {
  const Node* enabled = body.find("enabled");
  return enabled != nullptr && config::parse_bool(enabled->text) == false;
}

/// Warns of an option that is set, to no effect, on a plugin that nothing switches on.
void warn_of_idle_options(const Node& source, const Plugin& plugin, const Node& values,
                          config::Diagnostics& diagnostics) {
  for (const config::Option& option : plugin.options) {
    const Node* given = source.find(option.name);
    const Node* value = values.find(option.name);
    if (given == nullptr || !option.fallback || value->text == option.fallback->text ||
        value->text == "false") {
      continue;
    }
    diagnostics.warning(given->key_origin,
                        fmt::format("'{}_{}' has no effect until you {}", plugin.name, option.name,
                                    config::how_to_switch_on(source)));
  }
}

}  // namespace

const Plugin* EntryChecker::find_quietly(Kind kind, const std::string& name) const {
  config::Diagnostics ignored;
  return catalog_.find(kind, name, {}, ignored);
}

std::optional<Entry> EntryChecker::check_entry(Node& body, Kind kind, const std::string& prefix) {
  const std::string name = config::plugin_name(body.key);
  const bool off = says_off(body);
  // Users switch a plugin off to get past one that is broken or missing.
  if (off && (!checks_what_is_off() || find_quietly(kind, name) == nullptr)) return std::nullopt;
  const Plugin* plugin = catalog_.find(kind, name, body.key_origin, diagnostics_);
  if (plugin == nullptr) return std::nullopt;

  Entry entry{plugin, body.key, prefix, body.key_origin, {}, nullptr, body.key};
  config::BlockContext context{prefix.empty() ? entry.title() : "'profiler'", {}, prefix};
  const bool takes_schedule = plugin->takes_schedule();
  if (takes_schedule) context.other_keys.emplace_back("schedule");

  config::Diagnostics found;
  entry.values = config::check_block(
      body, prefix.empty() ? all_options(*plugin) : source_options(*plugin), context, found);
  diagnostics_.add(found);
  Node resolved = entry.values;
  const Node& given =
      body.find("schedule") != nullptr ? *body.find("schedule") : plugin->default_schedule;
  if (given.is_null() && !plugin->default_schedule.is_null()) resolved.set("schedule", given);
  if (takes_schedule && !given.is_null()) {
    if (std::optional<Entry> own = check_schedule(resolved.set("schedule", given))) {
      entry.schedule = std::make_shared<const Entry>(std::move(*own));
    }
  }
  body.assign(std::move(resolved));
  if (!found.failed()) check_against_host(entry);
  return off ? std::nullopt : std::optional(std::move(entry));
}

std::optional<Entry> EntryChecker::imply_callback(const std::string& name,
                                                  const config::Origin& origin) const {
  config::Diagnostics problems;
  Node body = *config::wrap(name, Node::of(Node::Kind::null, origin)).find(name);
  std::optional<Entry> entry =
      EntryChecker(catalog_, purpose_, problems).check_entry(body, Kind::callback);
  if (entry) entry->key = "checks." + name;
  return problems.failed() ? std::nullopt : entry;
}

bool EntryChecker::require(const std::string& extension, const config::Origin& origin,
                           const std::string& what) {
  if (depends_on_program(extension) && purpose_ != Purpose::run && purpose_ != Purpose::change)
    return true;
  const std::string problem = extension_problem(extension);
  if (!problem.empty()) diagnostics_.error(origin, fmt::format("cannot use {}: {}", what, problem));
  return problem.empty();
}

void EntryChecker::check_against_host(const Entry& entry) {
  for (const std::string& id : entry.plugin->extensions) {
    if (!require(id, entry.origin, entry.plugin->file.string())) return;
  }
  Instance::create(entry, diagnostics_);  // for the checks that only the plugin can make
}

std::optional<Entry> EntryChecker::check_schedule(Node& schedule) {
  if (schedule.is_map() && schedule.children.size() == 1) {
    return check_entry(schedule.children.front(), Kind::schedule);
  }
  diagnostics_.error(
      schedule.key_origin,
      fmt::format("a schedule is one name with its options indented under it, such as "
                  "'cyclic: {{active: 4}}', but this has {}",
                  schedule.is_map() && !schedule.children.empty()
                      ? fmt::format("the names {}", fmt::join(schedule.keys(), ", "))
                      : schedule.describe()));
  return std::nullopt;
}

std::vector<Entry> EntryChecker::check_list(Node& list, Kind kind) {
  std::vector<Entry> entries;
  if (!list.is_map()) {
    for (const Node& item : list.children) {
      if (item.is_scalar() || (item.is_map() && item.children.size() == 1)) continue;
      diagnostics_.error(
          item.origin,
          fmt::format("each item is one {}, such as '- name: {{option: 1}}', but this has {}",
                      kind_words(kind),
                      item.is_map() && !item.children.empty()
                          ? fmt::format("the keys {}; indent the options further than the name",
                                        fmt::join(item.keys(), ", "))
                          : item.describe()));
    }
    return entries;
  }
  Node resolved = Node::of(Node::Kind::list, list.origin);
  for (Node& body : list.children) {
    if (std::optional<Entry> entry = check_entry(body, kind)) {
      entry->key = list.key + "." + body.key;
      entries.push_back(std::move(*entry));
    }
    resolved.children.push_back(config::wrap(body.key, body));
  }
  list.assign(std::move(resolved));
  return entries;
}

std::vector<std::string> EntryChecker::find_sources(
    const std::vector<std::string>& profiler_keys) const {
  std::vector<std::string> names(config::composer_sources.begin(), config::composer_sources.end());
  for (const std::string& name : catalog_.names()) {
    const auto is_its = [&](const std::string& key) { return config::is_key_of_source(key, name); };
    if (std::ranges::count(names, name) > 0 || std::ranges::none_of(profiler_keys, is_its))
      continue;
    // One that fails to load counts as a source, so that checking it says why it failed.
    const Plugin* plugin = find_quietly(Kind::callback, name);
    if (plugin == nullptr || plugin->is_trace_source()) names.push_back(name);
  }
  return names;
}

std::optional<Entry> EntryChecker::check_source(Node body, Node& profiler) {
  const std::string prefix = body.key + "_";
  if (const Node* enabled = body.find("enabled"); enabled != nullptr && enabled->is_null()) {
    body.take("enabled");
  }
  const bool idle = body.find("enabled") == nullptr && !config::is_on_by_default(body);
  const bool has_keys = !body.children.empty();
  const bool is_implied = body.find("enabled") == nullptr;
  if (is_implied) body.set("enabled", Node::plain(idle ? "false" : "true", body.origin));

  if (idle && has_keys) {
    // Check its keys anyway: it may be off only because a switch is misspelt.
    if (const Plugin* plugin = find_quietly(Kind::callback, body.key)) {
      Node values = config::check_block(body, source_options(*plugin), {"'profiler'", {}, prefix},
                                        diagnostics_);
      warn_of_idle_options(body, *plugin, values, diagnostics_);
    } else {
      diagnostics_.warning(
          body.origin,
          fmt::format("the {}* keys have no effect, since this looptap has no working {}.so",
                      prefix, body.key));
    }
  }
  std::optional<Entry> entry = check_entry(body, Kind::callback, prefix);
  // Saved as null, so that setting one of its other keys on the resolved config can switch it on.
  if (is_implied) body.set("enabled", Node{});
  for (const Node& value : body.children) profiler.set(prefix + value.key, value);
  return entry;
}

void EntryChecker::list_source_keys(const std::string& name, std::vector<std::string>& keys) const {
  const Plugin* plugin = find_quietly(Kind::callback, name);
  if (plugin == nullptr) return;
  for (const config::Option& option : all_options(*plugin)) {
    keys.push_back(plugin->name + "_" + option.name);
  }
}

}  // namespace looptap::registry
