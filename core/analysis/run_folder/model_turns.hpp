// Which of a process's models each step has trained, from the topic `models`.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <ranges>

namespace looptap::analysis {

/// Models that are trained together count as one. They are numbered from 0.
struct ModelTurns {
  std::map<std::int64_t, std::int64_t> from_step{{0, 0}};

  std::int64_t at(std::int64_t step) const {
    return std::prev(from_step.upper_bound(std::max<std::int64_t>(step, 0)))->second;
  }
  std::int64_t count() const { return 1 + std::ranges::max(from_step | std::views::values); }
};

}  // namespace looptap::analysis
