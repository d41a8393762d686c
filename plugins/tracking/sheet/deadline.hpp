#pragma once

#include <chrono>
#include <looptap/plugin/threads.hpp>
#include <mutex>

namespace looptap::plugins {

/// When a background thread must give up. There is none until another thread sets it.
class Deadline {
 public:
  using Clock = std::chrono::steady_clock;

  void set(Clock::time_point time) {
    const std::scoped_lock lock(mutex_);
    time_ = time;
    changed_.notify_all();
  }
  bool has_passed() {
    const std::scoped_lock lock(mutex_);
    return Clock::now() >= time_;
  }
  /// False, as soon as it is known, if the deadline comes first.
  bool sleep(std::chrono::duration<double> pause) {
    const auto until = Clock::now() + std::chrono::duration_cast<Clock::duration>(pause);
    std::unique_lock lock(mutex_);
    return !changed_.wait_until(lock, until, [&] { return time_ < until; });
  }

 private:
  std::mutex mutex_;
  detail::SteadyCondition changed_;
  Clock::time_point time_ = Clock::time_point::max();
};

}  // namespace looptap::plugins
