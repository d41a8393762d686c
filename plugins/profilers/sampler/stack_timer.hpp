// Interrupts the loop's thread at a rate of its CPU time, and keeps its stack.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <deque>
#include <functional>
#include <looptap/plugin.hpp>
#include <mutex>
#include <span>

namespace looptap::plugins {

struct Sample {
  looptap_activity activity;
  std::chrono::steady_clock::time_point taken_at;
  std::int64_t weight;  // more than 1 if the kernel could not keep up with the rate
  std::size_t depth;
  std::array<std::uintptr_t, 128> addresses;

  std::span<const std::uintptr_t> stack() const { return {addresses.data(), depth}; }
};

/// A process can have one at a time.
class StackTimer {
 public:
  /// Throws if this process cannot be sampled.
  StackTimer(Host host, double hertz);
  StackTimer(const StackTimer&) = delete;
  StackTimer& operator=(const StackTimer&) = delete;
  ~StackTimer();

  /// Samples the calling thread from now on, and no other. It is quick for the same thread again.
  /// Throws if that cannot be done.
  void follow_this_thread();
  /// From now on, one sample stands for this many. Any thread.
  void slow_down(std::int64_t factor);
  /// Ends the sampling for good. Any thread.
  void stop();
  bool is_stopped() const { return is_stopped_; }
  pid_t thread() const { return thread_; }
  /// False if the program has a handler of its own for the signal. Call it now and then, since
  /// some programs reset every signal.
  static bool take_signal();
  /// Passes on the samples since the last call. For one thread at a time.
  void drain(const std::function<void(const Sample&)>& use);

 private:
  static void on_signal(int signal, siginfo_t* info, void* context);
  void take(const void* context, std::int64_t weight);

  const looptap_host* host_;
  const looptap_stacks& stacks_;
  const std::int64_t period_ns_;
  std::atomic<std::int64_t> factor_{1};
  std::atomic<pid_t> thread_{0};
  std::atomic<bool> is_stopped_{false};
  std::atomic<bool> is_taking_{false};
  std::chrono::steady_clock::time_point stack_checked_at_;  // for the loop's thread
  std::mutex timers_mutex_;
  /// A thread keeps its timer while others train, since its turns may be shorter than the period.
  std::deque<std::pair<pid_t, timer_t>> timers_;
  std::int64_t timers_made_ = 0;
  std::atomic<std::size_t> written_{0};
  std::atomic<std::size_t> read_{0};
  std::array<Sample, 1024> ring_{};
};

}  // namespace looptap::plugins
