// Threads of a plugin's own, which must not disturb training.
#pragma once

#include <malloc.h>
#include <pthread.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <system_error>
#include <thread>
#include <type_traits>
#include <utility>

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

// ThreadSanitizer's, and null in a program without it.
[[gnu::weak, gnu::visibility("default")]] void begin_ignoring_races(
    const char* file, int line) __asm__("AnnotateIgnoreWritesBegin");
[[gnu::weak, gnu::visibility("default")]] void end_ignoring_races(
    const char* file, int line) __asm__("AnnotateIgnoreWritesEnd");

/// ThreadSanitizer cannot see the atomics of code that was built without it. It would report false
/// races there, and make the program fail.
inline bool misleads_thread_sanitizer() {
#ifdef __SANITIZE_THREAD__
  return false;
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
  return false;
#endif
#endif
  return begin_ignoring_races != nullptr;
}

/// A background thread that leaves a limited address space to the program. A std::thread would take
/// 8 MiB of it for a stack, and 64 MiB for an arena of malloc's.
class BackgroundThread {
 public:
  /// Throws std::system_error.
  BackgroundThread(std::string label, std::function<void()> body) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (is_limited(RLIMIT_AS) || is_limited(RLIMIT_DATA))
      pthread_attr_setstacksize(&attributes, std::size_t{1} << 20);
    if (is_limited(RLIMIT_AS)) mallopt(M_ARENA_MAX, 1);  // glibc has no such setting for one thread
    auto work = std::make_unique<Work>(Work{std::move(label), std::move(body)});
    int error = pthread_create(&thread_, &attributes, run, work.get());
    // The program's thread-local variables lie on the stack, and may not fit on a small one.
    if (error == EINVAL) error = pthread_create(&thread_, nullptr, run, work.get());
    pthread_attr_destroy(&attributes);
    if (error != 0)
      throw std::system_error(error, std::generic_category(), "cannot start a thread");
    static_cast<void>(work.release());  // NOLINT(*-unused-return-value): run() frees it
  }
  BackgroundThread(const BackgroundThread&) = delete;
  BackgroundThread& operator=(const BackgroundThread&) = delete;
  /// Waits for the thread to end, unless it was abandoned.
  ~BackgroundThread() { is_abandoned_ ? pthread_detach(thread_) : pthread_join(thread_, nullptr); }

  void abandon() { is_abandoned_ = true; }

 private:
  struct Work {
    std::string label;
    std::function<void()> body;
  };

  static bool is_limited(int resource) {
    rlimit limit{};
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  }
  static void* run(void* given) {
    const std::unique_ptr<Work> work(static_cast<Work*>(given));
    become_background_thread(work->label);
    if (misleads_thread_sanitizer()) begin_ignoring_races(__FILE__, __LINE__);
    std::exchange(work->body, nullptr)();
    if (misleads_thread_sanitizer()) end_ignoring_races(__FILE__, __LINE__);
    return nullptr;
  }

  pthread_t thread_{};
  bool is_abandoned_ = false;
};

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
  /// If `tick` returns a duration, that is the interval from then on. If it throws a
  /// std::exception, as when memory is short, the next call still happens.
  /// Throws std::system_error if no thread can be started.
  template <class Tick>
  Ticker(std::string label, std::chrono::duration<double> interval, Tick tick)
      : thread_(std::move(label), [this, interval, tick = std::move(tick)]() mutable {
          while (wait_for_tick(interval)) {
            try {
              if constexpr (std::is_convertible_v<decltype(tick()), decltype(interval)>) {
                interval = tick();
              } else {
                tick();
              }
            } catch (const std::exception&) {
              continue;
            }
          }
        }) {}
  Ticker(const Ticker&) = delete;
  Ticker& operator=(const Ticker&) = delete;
  /// Waits for a call that is in progress.
  ~Ticker() { wake_with(is_stopped_); }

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
  detail::BackgroundThread thread_;
};

}  // namespace looptap
