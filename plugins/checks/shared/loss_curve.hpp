// What the rules need to know of a loss, gathered a value at a time in bounded memory.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

namespace looptap::checks {

/// A rise far outside the range of the values just before it.
struct Jump {
  std::int64_t step = 0;
  double peak = 0;
  double level = 0;    // the median of those values
  double ceiling = 0;  // their greatest
  double highest = 0;  // the greatest magnitude until then, other jumps apart
  std::int64_t high_values = 0;
  std::optional<std::int64_t> back_at{};  // the step from which it was near its level again
  double before = level;                  // the value just before it
  double first = peak;                    // its own first value
  std::int64_t peak_step = step;

  /// Whether most of the rise came in its first step. Otherwise it is a climb.
  bool is_sudden() const {
    const double rise = first - level;
    const double scale = std::max(std::abs(level), ceiling - level);
    return rise >= 4 * (before - level) && rise * rise >= (peak - level) * std::min(scale, rise);
  }
};

struct LossCurve {
  static constexpr std::size_t early_values = 20;

  std::vector<double> early;  // the first finite values
  std::deque<double> latest;  // the last finite ones
  std::int64_t first_step = 0;
  /// The last step at which its magnitude was within 10 times the first value's.
  std::int64_t last_tame_step = 0;
  bool has_been_negative = false;
  std::optional<std::int64_t> non_finite_since;  // of the values at its end
  std::int64_t non_finite_values = 0;
  std::vector<Jump> jumps;  // the first hundred

  void add(std::int64_t step, double value);

 private:
  void look_for_jump(std::int64_t step, double value);
  void follow_jump(std::int64_t step, double value);

  double highest_ = 0;
  bool is_in_jump_ = false;
  int calm_values_ = 0;
  std::int64_t calm_since_ = 0;
};

}  // namespace looptap::checks
