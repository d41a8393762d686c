#include "config/composer_monitors.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/composer.hpp"
#include "config/options.hpp"

namespace looptap::config {
namespace {

/// The map under `key`, which is made if it is missing. Null if something else is there, which the
/// checks will report.
Node* map_under(Node* parent, const char* key, const Origin& origin) {
  if (parent == nullptr) return nullptr;
  Node* child = parent->find(key);
  if (child == nullptr || child->is_null())
    child = &parent->set(key, Node::of(Node::Kind::map, origin));
  return child->is_map() ? child : nullptr;
}

void switch_on_memory(Node& config, const Origin& origin) {
  const bool has_profiler = config.find("profiler") != nullptr;
  Node* profiler = map_under(&config, "profiler", origin);
  if (profiler == nullptr) return;
  if (!has_profiler) {  // memory alone was asked for, and no traces
    profiler->set("prof_trace_handlers", Node::of(Node::Kind::list, origin));
    profiler->set("sys_prof_cpu", Node::plain("false", origin));
    add_profiler_defaults(*profiler);
  }
  if (profiler->find("memory") == nullptr && profiler->find("memory_enabled") == nullptr)
    profiler->set("memory_enabled", Node::plain("true", origin));
}

void switch_on_nan(Node& config, const Origin& origin) {
  Node* hooks = map_under(map_under(&config, "debugging", origin), "forward_hooks", origin);
  Node* nan = map_under(hooks, "nan", origin);
  if (nan != nullptr && nan->find("raise_exception") == nullptr)
    nan->set("raise_exception", Node::plain("true", origin));
}

/// Whether the monitor is switched on. Its `ignored` options have no counterpart.
bool check_monitor(Node monitor, std::initializer_list<const char*> ignored,
                   Diagnostics& diagnostics) {
  for (const char* key : ignored) {
    if (const std::optional<Node> option = monitor.take(key); option && !option->is_null()) {
      diagnostics.warning(option->key_origin,
                          fmt::format("'{}' is ignored: {} only switches on the `memory` plugin",
                                      key, monitor.key));
    }
  }
  const std::vector<Option> options{
      {.name = "enabled", .type = Type::boolean, .fallback = Node::plain("true")}};
  return as_bool(check_block(monitor, options, {"callback '" + monitor.key + "'", {}}, diagnostics),
                 "enabled");
}

}  // namespace

void translate_monitors(Node& config, const std::vector<std::string>& installed,
                        Diagnostics& diagnostics) {
  Node* callbacks = config.find("callbacks");
  if (callbacks == nullptr || !callbacks->is_map()) return;
  if (Node* monitor = callbacks->find(ignored_monitor_option.first))
    monitor->take(ignored_monitor_option.second);
  const auto take = [&](const char* name) {
    return std::ranges::count(installed, name) == 0 ? callbacks->take(name) : std::nullopt;
  };
  const std::optional<Node> memory = take(translated_monitors[0]);
  const std::optional<Node> nan = take(translated_monitors[1]);
  if (memory &&
      check_monitor(*memory, {"memory_keys", "dist_aggregate_batch_interval"}, diagnostics))
    switch_on_memory(config, memory->key_origin);
  if (nan && check_monitor(*nan, {}, diagnostics)) switch_on_nan(config, nan->key_origin);
}

}  // namespace looptap::config
