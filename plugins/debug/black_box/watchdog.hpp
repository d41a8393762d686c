// Decides whether a loop hangs, from a look at it a few times a second.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace looptap::plugins {

class Watchdog {
 public:
  struct Look {
    double seconds;  ///< since the last look
    std::int64_t step;
    /// It makes no steps for a good reason, and is seen to advance: it evaluates, or saves.
    bool is_excused;
    /// It is in an evaluation or a save, which may wait long for others.
    bool may_take_long;
  };

  /// `interval` is the time between two looks.
  Watchdog(double interval, double least_seconds, double factor, std::int64_t step)
      : interval_(interval), least_seconds_(least_seconds), factor_(factor), step_(step) {}

  /// True if the loop has advanced since the last look.
  bool look(const Look& look) {
    // A long pause between two looks means that the whole process was stopped.
    const double seconds = std::min(look.seconds, 2 * interval_);
    const std::int64_t steps = look.step - std::exchange(step_, look.step);
    may_take_long_ = look.may_take_long;
    still_seconds_ += seconds;
    if (steps == 0 && !look.is_excused) return false;
    // The first step loads libraries and fills caches, and says nothing about the others.
    if (has_stepped_ && !look.is_excused) {
      longest_seconds_ = std::max(longest_seconds_, still_seconds_);
      step_seconds_ += still_seconds_;
      steps_ += std::max<std::int64_t>(steps, 1);
    }
    has_stepped_ = has_stepped_ || steps != 0;
    still_seconds_ = 0;
    return true;
  }

  bool hangs() const {
    constexpr double patience = 10;
    const double usual = steps_ > 0 ? step_seconds_ / static_cast<double>(steps_) : 0;
    const double limit = std::max({least_seconds_, factor_ * usual, 2 * longest_seconds_});
    return still_seconds_ > (has_stepped_ && !may_take_long_ ? limit : patience * limit);
  }
  /// How long it has not advanced.
  double still_seconds() const { return still_seconds_; }

 private:
  double interval_;
  double least_seconds_;
  double factor_;
  std::int64_t step_;
  bool has_stepped_ = false;
  bool may_take_long_ = false;
  double still_seconds_ = 0;
  double longest_seconds_ = 0;
  double step_seconds_ = 0;
  std::int64_t steps_ = 0;
};

}  // namespace looptap::plugins
