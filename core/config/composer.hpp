// All that the core knows of Composer's and LLM Foundry's keys, and of built-in plugins by name.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "config/diagnostics.hpp"
#include "config/node.hpp"

namespace looptap::config {

struct Alias {
  std::string_view theirs;
  std::string_view ours;
};
inline constexpr std::array profiler_aliases = {
    Alias{"schedule", "prof_schedule"},
    Alias{"trace_handlers", "prof_trace_handlers"},
    Alias{"torch_prof_remote_file_name", "torch_prof_artifact_name"},
};
inline constexpr std::array json_aliases = {
    Alias{"remote_file_name", "artifact_name"},
    Alias{"merged_trace_remote_file_name", "merged_trace_artifact_name"},
};
/// They are for a page that PyTorch draws in Python.
inline constexpr std::array<std::string_view, 2> ignored_profiler_keys = {
    "torch_prof_memory_filename", "torch_prof_memory_remote_file_name"};

/// Composer 0.6 had the profiler's keys at the top level.
bool may_stand_at_top_level(std::string_view profiler_key);

/// Rewrites the other dialects' keys as ours, and normalises shapes. Doing so twice is harmless.
void translate_dialects(Node& root, Diagnostics& diagnostics);

/// Gives a `profiler:` block the schedule and the handlers that it lacks.
void add_profiler_defaults(Node& profiler);

/// The plugins whose options are keys of the profiler block: `sys_prof_cpu` is sys_prof's `cpu`.
inline constexpr std::array<std::string_view, 2> flat_plugins = {"sys_prof", "torch_prof"};

bool is_flat_plugin(std::string_view name);

struct FlatPlugin {
  Node options;        // with the prefix taken off
  bool on_by_default;  // what holds if `enabled` is not among them
  std::string how_to_switch_on;
};

/// Moves one of flat_plugins' keys out of the profiler block.
FlatPlugin take_flat_plugin(Node& profiler, std::string_view name);

inline constexpr const char* flight_recorder_name = "flight_recorder";

/// What `looptap ctl capture` records with. It leaves one trace for each rank in `folder`.
Node capture_config(const std::string& folder, bool with_operators);
std::string capture_file_name(std::int64_t rank);

}  // namespace looptap::config
