// The steps that plugins have asked to be full.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <set>

namespace looptap::runtime {

/// Any thread.
class StepRequests {
 public:
  /// A step that has begun stands for the next one.
  void add(std::int64_t step) {
    constexpr std::size_t most = 100'000;
    const std::scoped_lock lock(mutex_);
    steps_.insert(step);
    if (steps_.size() > most) steps_.erase(std::prev(steps_.end()));
    first_ = *steps_.begin();
  }

  bool has_any_until(std::int64_t step) const {
    return first_.load(std::memory_order_relaxed) <= step;
  }
  /// The same, but it forgets those.
  bool take_until(std::int64_t step) {
    if (!has_any_until(step)) return false;
    const std::scoped_lock lock(mutex_);
    steps_.erase(steps_.begin(), steps_.upper_bound(step));
    first_ = steps_.empty() ? INT64_MAX : *steps_.begin();
    return true;
  }

 private:
  std::atomic<std::int64_t> first_{INT64_MAX};
  std::mutex mutex_;
  std::set<std::int64_t> steps_;
};

}  // namespace looptap::runtime
