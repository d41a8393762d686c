// What the rules on crashes and hangs share.
#pragma once

#include "checks/shared/run_rule.hpp"
#include "support/stacks/places.hpp"

namespace looptap::checks {

/// The evidence that a crash and a hang share. `moment` has the step.
inline json evidence_of_place(const json& moment, const json& place) {
  const json& frames = place.at("frames");
  return {{"step", moment.at("step")},
          {"phase", moment.at("share")},
          {"spans", place.at("spans")},
          {"function", frames.empty() ? "" : frames.at(0).at(0)},
          {"line", frames.empty() ? "" : frames.at(0).at(1)},
          {"stack", frames}};
}

inline bool has_crashed(const std::vector<json>& crashes, const json& rank) {
  return std::ranges::any_of(crashes, [&](const json& each) {
    return each.at("rank") == rank && each.at("is_last_attempt") == true;
  });
}

}  // namespace looptap::checks
