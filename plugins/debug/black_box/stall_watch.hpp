// Finds the line of a step that takes far longer than the others, though too briefly for a hang.
// A light step leaves no trace, so its stack has to be taken while it stalls.
#pragma once

#include <chrono>
#include <looptap/plugin.hpp>

namespace looptap::plugins {

/// For one background thread.
class StallWatch {
 public:
  using Seconds = std::chrono::duration<double>;
  static constexpr Seconds short_interval{0.02};

  explicit StallWatch(Host host);
  /// It records a fact of the topic `stalls` for each one that it catches. Returns the time until
  /// the next call, which is short only while stalls are to be expected.
  Seconds look();

 private:
  using Clock = std::chrono::steady_clock;

  looptap_progress progress() const;
  bool is_still(const looptap_progress& before) const;
  void choose_interval(const looptap_progress& now);
  void follow(const looptap_progress& stalled);

  Host host_;
  const looptap_flight& flight_;
  const Clock::time_point began_ = Clock::now();
  Clock::time_point advanced_at_ = began_;
  Clock::time_point stalled_at_ = began_;
  std::uint64_t stalls_ = 0;
  Seconds interval_ = short_interval;
  Clock::time_point next_catch_{};
  std::int64_t step_ = -1;
  std::int64_t followed_step_ = -1;
  std::int64_t advances_ = 0;
  std::int64_t catches_ = 0;
  Seconds usual_step_{0};
};

}  // namespace looptap::plugins
