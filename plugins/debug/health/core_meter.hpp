// Measures whether the program's threads get the cores that they ask for.
#pragma once

#include <sys/resource.h>

#include <chrono>
#include <map>

#include "debug/health/health_file.hpp"
#include "support/system/cgroup.hpp"
#include "support/system/core_time.hpp"

namespace looptap::plugins {

class CoreMeter {
 public:
  explicit CoreMeter(pid_t loop_thread);
  /// Since it was made. Empty once the loop's thread has ended.
  std::optional<CoreUse> read();

 private:
  /// Returns the program's threads, and notes looptap's in `own_threads_`.
  std::map<pid_t, CoreTime> read_threads();
  /// The process's CPU time, less that of looptap's threads.
  double programs_cpu_seconds() const;

  pid_t loop_thread_;
  Cgroup cgroup_;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  // A thread that has ended stays here, because the process's CPU time still includes it.
  std::map<pid_t, CoreTime> own_threads_;
  std::map<pid_t, CoreTime> threads_at_first_;
  std::optional<Cgroup::Quota> quota_at_first_;
  double cpu_seconds_at_first_;
  rusage usage_at_first_{};
};

}  // namespace looptap::plugins
