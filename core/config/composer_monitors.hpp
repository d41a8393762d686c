// Composer's callbacks whose work other plugins of ours do.
#pragma once

#include <array>

#include "config/diagnostics.hpp"
#include "config/node.hpp"

namespace looptap::config {

inline constexpr std::array<const char*, 2> translated_monitors{"memory_monitor", "nan_monitor"};
/// Accepted and ignored: without Weights & Biases, Composer also logs everywhere.
inline constexpr std::pair ignored_monitor_option{"activation_monitor", "only_log_wandb"};

/// Turns memory_monitor into the `memory` source and nan_monitor into the `nan` hook, unless a
/// plugin of that name is `installed`. Call it once all overrides are applied.
void translate_monitors(Node& config, const std::vector<std::string>& installed,
                        Diagnostics& diagnostics);

}  // namespace looptap::config
