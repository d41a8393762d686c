// Samples what a timer on the loop's CPU time cannot see: the loop's waits, and other threads.
#pragma once

#include <chrono>
#include <map>
#include <random>

#include "support/stacks/stacks.hpp"

namespace looptap::plugins {

struct ThreadSample {
  std::string thread;  // its name
  NamedStack stack;
  bool is_waiting = false;
  bool waits_for_thread = false;
  double seconds = 0;
};

/// For one background thread.
class ThreadPoll {
 public:
  struct Look {
    std::int64_t batch = 0;
    const char* share = "";
    std::optional<ThreadSample> wait{};  // of the loop
    std::optional<ThreadSample> other{};
  };

  explicit ThreadPoll(Host host);

  /// Its samples stand for the time since the last look.
  Look look();
  /// About `mean`, and never in time with the loop.
  std::chrono::duration<double> pause(double mean) {
    return std::chrono::duration<double>(std::uniform_real_distribution(0.5, 1.5)(random_) * mean);
  }

 private:
  struct Thread {
    std::int64_t cpu_ns = -1;
    std::int64_t active_at = 0;  // the last look before which it had run
    std::int64_t listed_at = 0;
    bool is_looptaps = false;
  };

  /// The program's threads that have run of late, or are new.
  std::vector<std::int64_t> active_threads(std::int64_t loop_thread);
  std::optional<ThreadSample> sample(std::int64_t thread, double seconds) const;
  std::optional<ThreadSample> sample_other(std::int64_t loop_thread, bool is_awaited,
                                           double seconds);

  Host host_;
  const looptap_stacks& stacks_;
  const looptap_flight& flight_;
  std::map<std::int64_t, Thread> threads_;
  std::int64_t looks_ = 0;
  std::chrono::steady_clock::time_point looked_at_ = std::chrono::steady_clock::now();
  std::minstd_rand random_{std::random_device()()};
};

}  // namespace looptap::plugins
