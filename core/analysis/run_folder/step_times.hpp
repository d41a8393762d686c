// The times of all of a run's steps, from the histograms in steps.jsonl.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

namespace looptap::analysis {

/// In seconds. They leave out first steps, looptap's own work, and an evaluation or a rollout
/// before the step. The folders of releases before 0.4 have none.
struct StepTimes {
  std::map<double, double> counts;
  std::vector<double> earliest;  // of the run's first ten steps

  /// 0 without any.
  double quantile(double share) const {
    double left = 0;
    for (const auto& [seconds, count] : counts) left += share * count;
    for (const auto& [seconds, count] : counts) {
      left -= count;
      if (left <= 0) return seconds;
    }
    return counts.empty() ? 0 : counts.rbegin()->first;
  }

  /// The first steps, for as long as each was far slower than the usual one.
  std::vector<double> warmup() const {
    const auto is_usual = [bar = 1.5 * quantile(0.5)](double seconds) { return seconds <= bar; };
    return {earliest.begin(), std::ranges::find_if(earliest, is_usual)};
  }
};

}  // namespace looptap::analysis
