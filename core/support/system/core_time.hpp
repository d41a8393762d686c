// The time that the kernel has counted on the cores, for one thread and for the machine.
#pragma once

#include <sys/types.h>

#include <filesystem>

namespace looptap {

/// A thread's nanoseconds on a core, and waiting for one. Both are 0 if the system does not say.
struct CoreTime {
  double running = 0;
  double waiting = 0;

  static CoreTime of(pid_t thread, const std::filesystem::path& root = "/");
};

/// Clock ticks since the machine started, summed over its cores. All are 0 if the system does not
/// say.
struct MachineTime {
  double total = 0;
  double busy = 0;
  double stolen = 0;  // the part of `busy` that a hypervisor took
  int cores = 0;

  static MachineTime read(const std::filesystem::path& root = "/");
};

}  // namespace looptap
