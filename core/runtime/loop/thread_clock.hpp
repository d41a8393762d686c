// Measures how long the loop's thread is blocked, with few enough system calls to be always on.
#pragma once

#include <looptap/plugin/files/descriptor.hpp>

#include "infer/time_split.hpp"
#include "record/clock.hpp"

namespace looptap::runtime {

/// It belongs to the loop's thread.
class ThreadClock final : public infer::ThreadClock {
 public:
  /// An idle clock makes no system calls, and sees no waits.
  ThreadClock(const record::Clock& clock, bool is_idle);

  record::Tick ticks(std::chrono::duration<double, std::nano> time) const {
    return static_cast<record::Tick>(time.count() / ns_per_tick_);
  }
  record::Tick now() override { return record::now(); }
  record::Tick begin_interval(record::Tick now) override;
  record::Tick blocked_in(record::Tick begin, record::Tick end) override;

 private:
  struct Reading {
    record::Tick at = 0;
    pid_t thread = 0;
    std::int64_t runnable_ns = 0;  // on a core, or waiting for one
    std::int64_t sleeps = 0;
  };
  Reading read();

  const double ns_per_tick_;
  const record::Tick shortest_wait_;
  const record::Tick oldest_reading_;
  const record::Tick waits_are_recent_for_;
  const bool is_idle_;
  Reading last_;
  record::Tick exact_until_ = 0;  // each interval gets a reading of its own until then
  detail::Descriptor scheduler_file_;
};

}  // namespace looptap::runtime
