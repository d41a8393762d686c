#include "runtime/api/room.hpp"

#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <looptap/run/error.hpp>
#include <thread>

#include "support/system/cgroup.hpp"
#include "support/system/proc.hpp"

namespace looptap::runtime {
namespace {

double limit_of(int resource) {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 ? static_cast<double>(limit.rlim_cur) : HUGE_VAL;
}

double in_use(std::string_view key) { return read_field("/proc/self/status", key).value_or(0); }

double spare_mebibytes(int resource, std::string_view key) {
  return ((limit_of(resource) / 1024) - in_use(key)) / 1024;
}

double spare_threads() {
  // The kernel does not hold root to this limit.
  const double limit = getuid() == 0 ? HUGE_VAL : limit_of(RLIMIT_NPROC);
  return std::min(limit - in_use("Threads:"), Cgroup().spare_tasks().value_or(HUGE_VAL));
}

double spare_descriptors() {
  std::error_code unknown;
  const std::filesystem::directory_iterator descriptors("/proc/self/fd", unknown);
  return limit_of(RLIMIT_NOFILE) - static_cast<double>(std::distance(descriptors, {}));
}

void require_spare(double spare, unsigned wanted, const char* what, const char* limit) {
  if (spare >= wanted) return;
  throw Error(
      fmt::format("it has fewer than {} {} to spare; raise the limit ({})", wanted, what, limit));
}

}  // namespace

void require_room() {
  require_spare(spare_mebibytes(RLIMIT_AS, "VmSize:"), 128, "MiB of address space", "ulimit -v");
  require_spare(spare_mebibytes(RLIMIT_DATA, "VmData:"), 128, "MiB of data", "ulimit -d");
  // LibTorch starts its pools later, each with a thread for each core.
  require_spare(spare_threads(), 48 + (2 * std::thread::hardware_concurrency()), "threads",
                "ulimit -u, or the cgroup's pids.max");
  require_spare(spare_descriptors(), 48, "descriptors", "ulimit -n");
}

}  // namespace looptap::runtime
