#include "support/system/cgroup.hpp"

#include <algorithm>
#include <fstream>

#include "support/system/proc.hpp"

namespace looptap {
namespace {

namespace fs = std::filesystem;

std::optional<double> cores_in(const fs::path& folder) {
  double quota = 0;
  double period = 0;
  std::ifstream limit(folder / "cpu.max");
  limit.imbue(std::locale::classic());
  if (!(limit >> quota >> period)) {  // "max" is no number
    quota = read_field(folder / "cpu.cfs_quota_us").value_or(0);
    period = read_field(folder / "cpu.cfs_period_us").value_or(0);
  }
  return quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

std::optional<double> bytes_in(const fs::path& folder) {
  constexpr double unlimited = 1e18;  // v1 writes a huge number
  auto limit = read_field(folder / "memory.max");
  if (!limit) limit = read_field(folder / "memory.limit_in_bytes");
  return limit && *limit < unlimited ? limit : std::nullopt;
}

double used_bytes_in(const fs::path& folder) {
  const auto used = read_field(folder / "memory.current");
  return used ? *used : read_field(folder / "memory.usage_in_bytes").value_or(0);
}

std::optional<double> free_bytes_in(const fs::path& folder) {
  const std::optional<double> limit = bytes_in(folder);
  if (!limit) return std::nullopt;
  // Shared memory is in none of these, as it cannot be dropped. v1 counts the groups below only
  // in its totals.
  const auto cached = [&](const std::string& key) {
    const auto total = read_field(folder / "memory.stat", "total_" + key);
    return total ? *total : read_field(folder / "memory.stat", key).value_or(0);
  };
  const double caches =
      cached("active_file ") + cached("inactive_file ") + cached("slab_reclaimable ");
  return std::clamp(*limit - used_bytes_in(folder) + caches, 0.0, *limit);
}

struct Limit {
  double value;
  fs::path folder;
};

std::optional<Limit> tightest(const std::vector<fs::path>& folders,
                              std::optional<double> (*read)(const fs::path&)) {
  std::optional<Limit> found;
  for (const fs::path& folder : folders) {
    const std::optional<double> value = read(folder);
    if (value && (!found || *value < found->value)) found = {*value, folder};
  }
  return found;
}

}  // namespace

Cgroup::Cgroup(const fs::path& root) {
  std::ifstream file(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(file, id, ':') && std::getline(file, controllers, ':') &&
         std::getline(file, group)) {
    const bool wanted = controllers.empty() || controllers == "memory" || controllers == "pids" ||
                        ("," + controllers + ",").find(",cpu,") != std::string::npos;
    if (!wanted) continue;
    // A container may have its own group mounted at the top, so every level is tried.
    fs::path folder = root / "sys/fs/cgroup" / controllers;
    folders_.push_back(folder);
    for (const fs::path& part : fs::path(group).relative_path()) folders_.push_back(folder /= part);
  }
}

std::optional<Cgroup::Quota> Cgroup::cpu_quota() const {
  const std::optional<Limit> limit = tightest(folders_, cores_in);
  if (!limit) return std::nullopt;
  const fs::path stat = limit->folder / "cpu.stat";
  const double throttled = (read_field(stat, "throttled_usec ").value_or(0) * 1e-6) +
                           (read_field(stat, "throttled_time ").value_or(0) * 1e-9);
  return Quota{limit->value, throttled};
}

std::optional<double> Cgroup::spare_tasks() const {
  const std::optional<Limit> least = tightest(folders_, [](const fs::path& folder) {
    const std::optional<double> limit = read_field(folder / "pids.max");  // "max" is no number
    return limit ? *limit - read_field(folder / "pids.current").value_or(0) : limit;
  });
  return least ? std::optional(least->value) : std::nullopt;
}

std::optional<Cgroup::Room> Cgroup::memory_room() const {
  const std::optional<Limit> least = tightest(folders_, free_bytes_in);
  if (!least) return std::nullopt;
  return Room{least->value, bytes_in(least->folder).value_or(0)};
}

std::optional<Cgroup::MemoryUse> Cgroup::memory_use() const {
  const std::optional<Limit> limit = tightest(folders_, bytes_in);
  if (!limit) return std::nullopt;
  return MemoryUse{used_bytes_in(limit->folder), limit->value};
}

}  // namespace looptap
