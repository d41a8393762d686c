// Composer's and LLM Foundry's keys and defaults. Apart from composer_monitors.hpp, no other part
// of the core names a built-in plugin.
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
};
/// LLM Foundry's `schedule:` holds this plugin's options, and its `json_trace_handler:` that one's.
inline constexpr std::string_view foundry_schedule = "cyclic";
inline constexpr Alias foundry_handler{"json_trace_handler", "json"};
/// Accepted and ignored: they name a memory timeline that only Python's profiler can draw.
inline constexpr std::array<std::string_view, 2> ignored_profiler_keys = {
    "torch_prof_memory_filename", "torch_prof_memory_remote_file_name"};
/// The plugin and its option that list more variables to treat as secrets. The config is saved, and
/// its errors are printed, before that plugin starts.
inline constexpr std::pair withholding_option{"run_record", "withhold"};

/// Composer 0.6 had the profiler's keys at the top level.
bool may_stand_at_top_level(std::string_view profiler_key);

/// Rewrites Composer's and Foundry's keys as ours, and calls normalise_shapes. It is idempotent.
void translate_dialects(Node& root, Diagnostics& diagnostics);

/// Gives a `profiler:` block the schedule and the handlers that it lacks.
void add_profiler_defaults(Node& profiler);

/// The trace sources that every `profiler:` block of Composer's has keys for.
inline constexpr std::array<std::string_view, 2> composer_sources = {"sys_prof", "torch_prof"};

/// Whether a trace source runs if its `enabled` is not given. Composer's two are switched on by
/// what they are asked to record; any other, by being named at all.
bool is_on_by_default(const Node& source);
/// For a source that is_on_by_default leaves off: "set torch_prof_enabled: true".
std::string how_to_switch_on(const Node& source);

/// The callback that runs a config's `checks:`.
inline constexpr std::string_view reporting_callback = "report";

/// What `looptap ctl capture` records with. It leaves one trace for each rank in `folder`.
Node capture_config(const std::string& folder, bool with_operators);
std::string capture_file_name(std::int64_t rank);

}  // namespace looptap::config
