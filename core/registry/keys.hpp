// The config keys that belong to the host and not to a plugin.
#pragma once

#include <vector>

#include "config/options.hpp"
#include "registry/plugin.hpp"

namespace looptap::registry {

const std::vector<config::Option>& top_level_options();
/// The top-level keys that hold blocks or are used up before the checks.
const std::vector<std::string>& top_level_blocks();

/// The keys of `profiler:` that hold a value and belong to no plugin.
const std::vector<config::Option>& profiler_options();
/// The same for `debugging:`.
const std::vector<config::Option>& debugging_options();
/// The same for `checks:`.
const std::vector<config::Option>& checks_options();

/// A plugin's own options, then those that every plugin of its kind takes, except `schedule`.
std::vector<config::Option> all_options(const Plugin& plugin);
/// The same for a trace source under `profiler:`, where `enabled` may be left open.
std::vector<config::Option> source_options(const Plugin& plugin);

}  // namespace looptap::registry
