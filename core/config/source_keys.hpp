// A trace source's options are keys of the `profiler:` block: `sys_prof_cpu` is sys_prof's `cpu`.
// They may also stand in a block of its name, as `sys_prof: {cpu: true}`.
#pragma once

#include "config/diagnostics.hpp"
#include "config/node.hpp"

namespace looptap::config {

/// Whether a key of `profiler:` would belong to a trace source of this name.
bool is_key_of_source(const std::string& key, const std::string& name);

/// Moves the source's keys out of `profiler`, into a map of its options under the key `name`.
Node take_source(Node& profiler, const std::string& name, Diagnostics& diagnostics);

}  // namespace looptap::config
