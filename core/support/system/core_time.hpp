#pragma once

#include <fmt/format.h>
#include <sys/types.h>

#include <fstream>

namespace looptap {

/// A thread's nanoseconds on a core, and waiting for one. Both are 0 if the system does not say.
struct CoreTime {
  double running = 0;
  double waiting = 0;

  static CoreTime of(pid_t thread) {
    CoreTime time;
    std::ifstream(fmt::format("/proc/self/task/{}/schedstat", thread)) >> time.running >>
        time.waiting;
    return time;
  }
};

}  // namespace looptap
