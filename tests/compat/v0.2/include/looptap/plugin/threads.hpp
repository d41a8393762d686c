// Threads of a plugin's own, which must not disturb training.
#pragma once

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

namespace looptap {

/// Call this first on each thread that you start. It names the thread, and keeps it from taking the
/// loop's core or the program's signals.
inline void become_background_thread(const std::string& label) {
  pthread_setname_np(pthread_self(), ("lt:" + label).substr(0, 15).c_str());
  // A SCHED_BATCH thread does not preempt the thread that wakes it.
  const sched_param priority{};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &priority);
  // Block all signals but those that a thread causes itself.
  sigset_t signals;
  sigfillset(&signals);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGPROF}) {
    sigdelset(&signals, fault);
  }
  pthread_sigmask(SIG_SETMASK, &signals, nullptr);
}

namespace detail {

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
    // A longer pause, as users write for "never", would overflow the clock's nanoseconds.
    constexpr std::chrono::duration<double> century = std::chrono::hours(24 * 365 * 100);
    return wait_until(
        lock, Clock::now() + std::chrono::duration_cast<Clock::duration>(std::min(pause, century)),
        is_ready);
  }

 private:
  pthread_cond_t condition_{};
};

}  // namespace detail

/// Calls a function on a background thread at an interval, until it is destroyed.
class Ticker {
 public:
  /// `tick` must not throw.
  Ticker(std::string label, std::chrono::duration<double> interval, std::function<void()> tick)
      : thread_([this, label = std::move(label), interval, tick = std::move(tick)] {
          become_background_thread(label);
          while (wait_for_tick(interval)) tick();
        }) {}
  Ticker(const Ticker&) = delete;
  Ticker& operator=(const Ticker&) = delete;
  /// Waits for a call that is in progress.
  ~Ticker() {
    wake_with(is_stopped_);
    thread_.join();
  }

  /// Makes the next call happen now. Any thread.
  void hurry() { wake_with(is_due_); }

 private:
  /// False once it is stopped.
  bool wait_for_tick(std::chrono::duration<double> interval) {
    std::unique_lock lock(mutex_);
    wake_.wait_for(lock, interval, [this] { return is_due_ || is_stopped_; });
    is_due_ = false;
    return !is_stopped_;
  }
  void wake_with(bool& flag) {
    const std::scoped_lock lock(mutex_);
    flag = true;
    wake_.notify_all();
  }

  std::mutex mutex_;
  detail::SteadyCondition wake_;
  bool is_due_ = false;
  bool is_stopped_ = false;
  std::thread thread_;
};

}  // namespace looptap
