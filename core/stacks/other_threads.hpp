// Takes another thread's stack without disturbing it. A plain signal would cut its sleep short.
#pragma once

#include <sys/types.h>

#include <span>

#include "stacks/libraries.hpp"

namespace looptap::stacks {

struct ThreadStack {
  std::size_t depth = 0;  ///< 0 if it could not be taken
  bool is_waiting = false;
  /// If it waits for a futex, that futex's address. A mutex begins with its futex.
  Address futex = 0;
};

/// It may take a third of a second. Not for a signal handler.
ThreadStack capture_thread(pid_t thread, std::span<Address> addresses);

}  // namespace looptap::stacks
