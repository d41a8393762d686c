// How much memory the process takes, and how much it may.
#pragma once

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <string>

#include "profilers/sys_prof/cgroup.hpp"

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
  std::ifstream machine("/proc/meminfo");
  double available = 0;
  for (std::string key; machine >> key && key != "MemAvailable:";) {
  }
  machine >> available;
  Headroom tightest{available * 1024, (available * 1024) + resident, "the machine's"};
  const auto consider = [&](double limit, double in_use, const char* whose) {
    if (limit > 0 && limit - in_use < tightest.bytes)
      tightest = {std::max(limit - in_use, 0.0), limit, whose};
  };
  consider(Cgroup().memory_limit().value_or(0), resident, "the cgroup's");
  consider(configured, resident, "the config's");
  if (rlimit space{}; getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur != RLIM_INFINITY)
    consider(static_cast<double>(space.rlim_cur), static_cast<double>(used.address_space),
             "ulimit's");
  return tightest;
}

/// Address space that is set aside, so that there is some for the report when all else is taken.
class Reserve {
 public:
  Reserve() = default;
  Reserve(const Reserve&) = delete;
  Reserve& operator=(const Reserve&) = delete;
  ~Reserve() {
    if (start_ != MAP_FAILED) munmap(start_, bytes);
  }

 private:
  static constexpr std::size_t bytes = std::size_t{32} << 20;
  void* start_ =
      mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
};

}  // namespace looptap::plugins
