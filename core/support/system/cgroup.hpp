// The limits of the container or job that this process is in, from cgroup v1 or v2.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

namespace looptap {

class Cgroup {
 public:
  /// `root` holds proc/ and sys/.
  explicit Cgroup(const std::filesystem::path& root = "/");

  // Each looks at this group and those above it, and gives nothing if none of them has a limit.
  struct MemoryUse {
    double used;
    double limit;
  };
  /// Under the lowest limit.
  std::optional<MemoryUse> memory_use() const;
  struct Room {
    double free;  // with the caches that the kernel would drop
    double limit;
  };
  /// Under the limit that leaves the least, which all of the group's processes share.
  std::optional<Room> memory_room() const;
  struct Quota {
    double cores;
    double throttled_seconds;  // since the group was made
  };
  std::optional<Quota> cpu_quota() const;
  /// How many more threads and processes the group may start.
  std::optional<double> spare_tasks() const;

 private:
  std::vector<std::filesystem::path> folders_;
};

}  // namespace looptap
