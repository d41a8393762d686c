#pragma once

#include <chrono>
#include <functional>
#include <mutex>
#include <thread>

#include "formats/background_thread.hpp"
#include "formats/steady_condition.hpp"

namespace looptap::formats {

/// Calls a function on a thread of its own at an interval, until it is destroyed.
class Ticker {
 public:
  /// `tick` must not throw.
  Ticker(std::string label, std::chrono::duration<double> interval, std::function<void()> tick)
      : thread_([this, label = std::move(label), interval,
                 tick = std::move(tick)](const std::stop_token& stop) {
          become_background_thread(label);
          const auto waker = wake_.notify_on(stop, mutex_);
          std::unique_lock lock(mutex_);
          while (wake_.wait_for(lock, interval, [&] { return is_due_ || stop.stop_requested(); }),
                 !stop.stop_requested()) {
            is_due_ = false;
            lock.unlock();
            tick();
            lock.lock();
          }
        }) {}

  /// Brings the next call forward.
  void hurry() {
    const std::scoped_lock lock(mutex_);
    is_due_ = true;
    wake_.notify_all();
  }

 private:
  std::mutex mutex_;
  SteadyCondition wake_;
  bool is_due_ = false;
  std::jthread thread_;
};

}  // namespace looptap::formats
