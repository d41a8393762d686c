#include "profilers/sys_prof/counters.hpp"

#include <algorithm>
#include <ctime>
#include <fstream>

#include "support/system/core_time.hpp"
#include "support/system/proc.hpp"

namespace looptap {
namespace {

constexpr double kib = 1024;

double seconds_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_nsec) * 1e-9);
}

}  // namespace

void Proc::read_cpu(Counters& out) {
  const auto report = [&](const char* name, Use& before, Use now) {
    if (now.elapsed <= before.elapsed) return;  // the kernel counts in hundredths of a second
    const double percent = 100 * (now.busy - before.busy) / (now.elapsed - before.elapsed);
    if (before.elapsed > 0) out.push_back({name, "cpu", {{"cpu_percent", std::max(percent, 0.0)}}});
    before = now;
  };

  const MachineTime machine = MachineTime::read(root_);
  report("cpu", machine_, {machine.busy, machine.total});
  report("process/cpu", process_,
         {seconds_on(CLOCK_PROCESS_CPUTIME_ID), seconds_on(CLOCK_MONOTONIC)});
}

void Proc::read_memory(Counters& out) const {
  const std::string info = contents_of(root_ / "proc/meminfo");
  const auto report = [&](const char* name, const char* total_key, const char* rest_key,
                          const char* rest_name) {
    const auto total = find_field(info, total_key);
    const auto rest = find_field(info, rest_key);
    if (!total || !rest) return;
    out.push_back({name,
                   "memory",
                   {{"used_gb", (*total - *rest) * kib / gib}, {rest_name, *rest * kib / gib}}});
  };
  report("memory/virtual", "MemTotal:", "MemAvailable:", "available_gb");
  report("memory/swap", "SwapTotal:", "SwapFree:", "free_gb");
  if (const auto rss = read_field(root_ / "proc/self/status", "VmRSS:")) {
    out.push_back({"process/memory", "memory", {{"rss_gb", *rss * kib / gib}}});
  }
}

void Proc::read_disks(Counters& out) const {
  constexpr std::int64_t sector = 512;  // in this file, whatever the device's own size is
  std::ifstream file(root_ / "proc/diskstats");
  for (std::string line; std::getline(file, line);) {
    std::istringstream fields = fields_of(line);
    std::string device;
    std::array<std::int64_t, 10> n{};
    fields >> device >> device >> device;
    if (!read_numbers(fields, n) || n[0] + n[4] == 0) continue;  // never used
    const std::array<Arg, 7> all{{{"read_count", n[0]},
                                  {"read_bytes", n[2] * sector},
                                  {"read_time", n[3]},
                                  {"write_count", n[4]},
                                  {"write_bytes", n[6] * sector},
                                  {"write_time", n[7]},
                                  {"busy_time", n[9]}}};
    for (const Arg& field : all)
      out.push_back({"disk/" + device + "/" + field.name, "disk", {field}});
  }
  // These count what the process asks for, and so cover network file systems too.
  const std::string io = contents_of(root_ / "proc/self/io");
  const auto read = find_field(io, "rchar:");
  const auto written = find_field(io, "wchar:");
  if (read && written) {
    out.push_back({"process/io", "disk", {{"read_bytes", *read}, {"write_bytes", *written}}});
  }
}

void Proc::read_network(Counters& out) const {
  std::ifstream file(root_ / "proc/net/dev");
  for (std::string line; std::getline(file, line);) {
    const std::size_t colon = line.rfind(':');
    std::istringstream fields = fields_of(line.substr(colon + 1));
    std::array<std::int64_t, 9> n{};
    if (colon == std::string::npos || !read_numbers(fields, n)) continue;
    const std::size_t start = line.find_first_not_of(' ');
    const std::string prefix = "network/" + line.substr(start, colon - start) + "/";
    for (const auto& [field, bytes] : {std::pair{"kb_recv", n[0]}, {"kb_sent", n[8]}}) {
      out.push_back({prefix + field, "net", {{field, static_cast<double>(bytes) / kib}}});
    }
  }
}

void read_cpu_limit(const Cgroup& cgroup, Counters& out) {
  const std::optional<Cgroup::Quota> quota = cgroup.cpu_quota();
  if (!quota) return;
  out.push_back({"container/cpu",
                 "cpu",
                 {{"limit_cores", quota->cores}, {"throttled_seconds", quota->throttled_seconds}}});
}

void read_memory_limit(const Cgroup& cgroup, Counters& out) {
  const std::optional<Cgroup::MemoryUse> use = cgroup.memory_use();
  if (!use) return;
  out.push_back({"container/memory",
                 "memory",
                 {{"limit_gb", use->limit / gib}, {"used_gb", use->used / gib}}});
}

}  // namespace looptap
