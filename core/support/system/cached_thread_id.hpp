#pragma once

#include <pthread.h>

#include "support/system/thread_id.hpp"

namespace looptap {

/// this_thread_id(), with a system call only at a thread's first use and after a fork. Not for a
/// signal handler.
inline pid_t cached_thread_id() {
  static constinit thread_local pid_t id = 0;
  [[maybe_unused]] static const int forgets_in_child =
      pthread_atfork(nullptr, nullptr, [] { id = 0; });
  if (id == 0) id = this_thread_id();
  return id;
}

}  // namespace looptap
