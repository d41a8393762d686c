// Composer's callbacks whose work other plugins of ours do.
#pragma once

#include "config/diagnostics.hpp"
#include "config/node.hpp"

namespace looptap::config {

/// Turns memory_monitor into the `memory` source and nan_monitor into the `nan` hook, unless a
/// plugin of that name is `installed`. Call it once all overrides are applied.
void translate_monitors(Node& config, const std::vector<std::string>& installed,
                        Diagnostics& diagnostics);

}  // namespace looptap::config
