#include "config/composer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "config/overlay.hpp"
#include "config/scalars.hpp"
#include "config/yaml_reader.hpp"

namespace looptap::config {
namespace {

void put_once(Node& map, const std::string& key, Node value, Diagnostics& diagnostics) {
  if (const Node* other = map.find(key)) {
    diagnostics.error(value.key_origin,
                      fmt::format("'{}' sets the same thing as '{}' at {}; keep one of them",
                                  value.key, key, other->key_origin.str()));
    return;
  }
  map.set(key, std::move(value));
}

void rename(Node& map, std::span<const Alias> aliases, Diagnostics& diagnostics) {
  for (const auto& [theirs, ours] : aliases) {
    std::optional<Node> value = map.take(theirs);
    if (value) put_once(map, std::string(ours), std::move(*value), diagnostics);
  }
}

void nest_flat_keys(Node& root, Diagnostics& diagnostics) {
  for (const std::string& key : root.keys()) {
    if (!may_stand_at_top_level(key)) continue;
    const Node* existing = root.find("profiler");
    if (existing != nullptr && !existing->is_map() && !existing->is_null()) return;
    Node value = root.take(key).value_or(Node{});
    if (root.find("profiler") == nullptr) {
      root.set("profiler", Node::of(Node::Kind::map, value.key_origin));
    }
    put_once(*root.find("profiler"), key, std::move(value), diagnostics);
  }
}

/// LLM Foundry lists the cyclic schedule's options without naming it.
void name_foundry_schedule(Node& schedule) {
  constexpr std::array<std::string_view, 5> options = {"skip_first", "wait", "warmup", "active",
                                                       "repeat"};
  const auto is_option = [&](const Node& child) {
    return std::ranges::find(options, child.key) != options.end() ||
           (child.is_scalar() && child.key != "cyclic" && child.key != "steps" &&
            parse_int(child.text));
  };
  if (schedule.is_map() &&
      (schedule.children.empty() || std::ranges::any_of(schedule.children, is_option))) {
    schedule.assign(wrap(std::string(foundry_schedule), schedule));
  }
}

void translate_foundry_handler(Node& profiler, Diagnostics& diagnostics) {
  std::optional<Node> json = profiler.take(foundry_handler.theirs);
  if (!json) return;
  const bool none = json->is_null() || (json->is_map() && json->children.empty());
  Node handlers = none ? Node::of(Node::Kind::list, json->origin)
                       : wrap(std::string(foundry_handler.ours), *json);
  handlers.key = json->key;
  handlers.key_origin = json->key_origin;
  put_once(profiler, "prof_trace_handlers", std::move(handlers), diagnostics);
}

void drop_memory_timeline(Node& profiler, Diagnostics& diagnostics) {
  const std::optional<Node> file = profiler.take(ignored_profiler_keys[0]);
  profiler.take(ignored_profiler_keys[1]);
  if (file && !file->text.empty() && file->text != "None") {
    diagnostics.warning(file->key_origin,
                        "'torch_prof_memory_filename' is ignored: PyTorch draws that page in "
                        "Python. torch_prof_profile_memory puts the memory curve in the trace");
  }
}

void translate_profiler(Node& profiler, Diagnostics& diagnostics) {
  rename(profiler, profiler_aliases, diagnostics);
  translate_foundry_handler(profiler, diagnostics);
  drop_memory_timeline(profiler, diagnostics);
  if (Node* schedule = profiler.find("prof_schedule")) name_foundry_schedule(*schedule);
}

bool any_switch(const Node& options, std::initializer_list<const char*> names) {
  return std::ranges::any_of(names, [&](const char* name) {
    const Node* value = options.find(name);
    return value != nullptr && !value->is_null() && parse_bool(value->text).value_or(true);
  });
}

}  // namespace

bool may_stand_at_top_level(std::string_view profiler_key) {
  return profiler_key == "prof_schedule" || profiler_key == "prof_trace_handlers" ||
         profiler_key.starts_with("sys_prof_") || profiler_key.starts_with("torch_prof_");
}

void translate_dialects(Node& root, Diagnostics& diagnostics) {
  if (Node* experiments = root.find("experiments"); experiments != nullptr) {
    for (Node& experiment : experiments->children) translate_dialects(experiment, diagnostics);
  }
  nest_flat_keys(root, diagnostics);
  Node* profiler = root.find("profiler");
  if (profiler != nullptr) translate_profiler(*profiler, diagnostics);
  normalise_shapes(root);
}

void add_profiler_defaults(Node& profiler) {
  if (!profiler.is_map() && !profiler.is_null()) return;
  const Node defaults = Node::of(Node::Kind::null, profiler.key_origin);
  const auto lacks = [&](const char* key) {
    return profiler.find(key) == nullptr || profiler.find(key)->is_null();
  };
  if (lacks("prof_schedule")) profiler.set("prof_schedule", wrap("cyclic", defaults));
  if (lacks("prof_trace_handlers")) {
    profiler.set("prof_trace_handlers", wrap("json", defaults)).set("summary", defaults);
  }
}

bool is_on_by_default(const Node& source) {
  if (source.key == "sys_prof") {
    return source.find("cpu") == nullptr ||
           any_switch(source, {"cpu", "memory", "disk", "net", "gpu"});
  }
  return source.key != "torch_prof" ||
         any_switch(source, {"record_shapes", "profile_memory", "with_stack", "with_flops"});
}

std::string how_to_switch_on(const Node& source) {
  return source.key == "sys_prof" ? "set sys_prof_cpu, _memory, _disk, _net or _gpu"
                                  : "set " + source.key + "_enabled: true";
}

Node capture_config(const std::string& folder, bool with_operators) {
  // Only the merged file is kept, since the end of an epoch may cut the steps into two windows.
  Node config = read_yaml(R"(profiler:
  prof_trace_handlers:
    json: {num_traces_to_keep: 0, artifact_name: null, merged_trace_filename: "rank{rank}.json", merged_trace_artifact_name: null}
  sys_prof_cpu: false
)",
                          "the capture");
  std::string literal;
  for (const char c : folder) literal.append(c == '{' || c == '}' ? 2 : 1, c);
  Node& profiler = *config.find("profiler");
  profiler.find("prof_trace_handlers")
      ->find("json")
      ->set("folder", Node::string(literal, config.origin));
  if (with_operators) {
    profiler.set("torch_prof_record_shapes", Node::plain("true", config.origin));
    profiler.set("torch_prof_folder", Node::string(literal, config.origin));
    profiler.set("torch_prof_artifact_name", Node{});
  }
  return config;
}

std::string capture_file_name(std::int64_t rank) { return fmt::format("rank{}.json", rank); }

}  // namespace looptap::config
