// How much memory the process takes, and how much it may.
#pragma once

#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <string>

#include "support/system/cgroup.hpp"
#include "support/system/proc.hpp"

namespace looptap::plugins {

struct ProcessMemory {
  std::int64_t address_space = 0;
  /// Without the pages of files, such as LibTorch's code, which the system can drop.
  std::int64_t resident = 0;

  static ProcessMemory read() {
    std::int64_t total = 0;
    std::int64_t resident = 0;
    std::int64_t of_files = 0;
    std::ifstream("/proc/self/statm") >> total >> resident >> of_files;
    return {total * getpagesize(), (resident - of_files) * getpagesize()};
  }
};

struct Headroom {
  double bytes = 0;  ///< still free
  double limit = 0;
  std::string whose;
};

/// Under the tightest limit. `configured` is the user's own, or 0.
inline Headroom headroom_of_process(double configured) {
  const ProcessMemory used = ProcessMemory::read();
  const auto resident = static_cast<double>(used.resident);
  const double available = read_field("/proc/meminfo", "MemAvailable:").value_or(0) * 1024;
  Headroom tightest{available, available + resident, "the machine's"};
  const auto consider = [&](double limit, double in_use, const char* whose) {
    if (limit > 0 && limit - in_use < tightest.bytes)
      tightest = {std::max(limit - in_use, 0.0), limit, whose};
  };
  if (const auto room = Cgroup().memory_room())
    consider(room->limit, room->limit - room->free, "the cgroup's");
  consider(configured, resident, "the config's");
  if (rlimit space{}; getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur != RLIM_INFINITY)
    consider(static_cast<double>(space.rlim_cur), static_cast<double>(used.address_space),
             "ulimit's");
  if (rlimit data{}; getrlimit(RLIMIT_DATA, &data) == 0 && data.rlim_cur != RLIM_INFINITY)
    consider(static_cast<double>(data.rlim_cur),
             read_field("/proc/self/status", "VmData:").value_or(0) * 1024, "ulimit's");
  return tightest;
}

}  // namespace looptap::plugins
