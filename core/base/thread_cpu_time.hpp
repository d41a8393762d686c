#pragma once

#include <chrono>
#include <ctime>

namespace looptap::base {

/// How long the calling thread has run. Unlike the wall clock, it stands still while a busy machine
/// runs something else.
inline std::chrono::nanoseconds thread_cpu_time() {
  timespec used{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

}  // namespace looptap::base
