// The changes to a config that a run can take without starting again.
#pragma once

#include "registry/plan.hpp"

namespace looptap::registry {

/// `running` with these KEY=VALUE overrides. Throws ConfigError if they are wrong, or if they set
/// anything but a schedule or the `enabled` of what the config already has.
Plan change_plan(const Plan& running, const std::vector<std::string>& assignments);

}  // namespace looptap::registry
