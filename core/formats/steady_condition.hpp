#pragma once

#include <pthread.h>

#include <chrono>
#include <mutex>
#include <stop_token>

namespace looptap::formats {

/// A condition variable whose timed waits do not depend on the wall clock. The standard one's do,
/// with a compiler that was built for an old glibc, as conda's are.
class SteadyCondition {
 public:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;

  SteadyCondition() {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&condition_, &attributes);
    pthread_condattr_destroy(&attributes);
  }
  SteadyCondition(const SteadyCondition&) = delete;
  SteadyCondition& operator=(const SteadyCondition&) = delete;
  ~SteadyCondition() { pthread_cond_destroy(&condition_); }

  void notify_one() { pthread_cond_signal(&condition_); }
  void notify_all() { pthread_cond_broadcast(&condition_); }

  /// Notifies on a stop for as long as the result lives. Make and destroy it without the lock.
  [[nodiscard]] auto notify_on(const std::stop_token& stop, std::mutex& mutex) {
    return std::stop_callback(stop, [this, &mutex] {
      const std::scoped_lock lock(mutex);
      notify_all();
    });
  }

  template <class Predicate>
  void wait(Lock& lock, const Predicate& is_ready) {
    while (!is_ready()) pthread_cond_wait(&condition_, lock.mutex()->native_handle());
  }

  template <class Predicate>
  bool wait_until(Lock& lock, Clock::time_point deadline, const Predicate& is_ready) {
    const std::int64_t ns = std::chrono::nanoseconds(deadline.time_since_epoch()).count();
    const timespec time{ns / 1'000'000'000, ns % 1'000'000'000};
    while (!is_ready()) {
      if (pthread_cond_timedwait(&condition_, lock.mutex()->native_handle(), &time) != 0)
        return is_ready();
    }
    return true;
  }

  template <class Predicate>
  bool wait_for(Lock& lock, std::chrono::duration<double> pause, const Predicate& is_ready) {
    return wait_until(lock, Clock::now() + std::chrono::duration_cast<Clock::duration>(pause),
                      is_ready);
  }

 private:
  pthread_cond_t condition_{};
};

}  // namespace looptap::formats
