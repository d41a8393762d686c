#include "support/system/proc.hpp"

#include <algorithm>
#include <array>
#include <ctime>
#include <fstream>
#include <numeric>
#include <sstream>

#include "support/system/core_time.hpp"

namespace looptap {
namespace {

constexpr double kib = 1024;

template <std::size_t count>
bool read_numbers(std::istream& in, std::array<std::int64_t, count>& numbers) {
  for (std::int64_t& number : numbers) in >> number;
  return !in.fail();
}

double seconds_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_nsec) * 1e-9);
}

/// The kernel's numbers are in the classic locale, whatever the program has made its global one.
std::istringstream fields_of(const std::string& text) {
  std::istringstream fields(text);
  fields.imbue(std::locale::classic());
  return fields;
}

std::string contents(const std::filesystem::path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return text.str();
}

std::optional<double> find_field(const std::string& text, std::string_view key) {
  const std::size_t at = ("\n" + text).find("\n" + std::string(key));
  if (at == std::string::npos) return std::nullopt;
  double number = 0;
  std::istringstream rest = fields_of(text.substr(at + key.size(), 64));
  return rest >> number ? std::optional(number) : std::nullopt;
}

}  // namespace

std::optional<double> read_field(const std::filesystem::path& file, std::string_view key) {
  return find_field(contents(file), key);
}

CoreTime CoreTime::of(pid_t thread, const std::filesystem::path& root) {
  CoreTime time;
  fields_of(contents(root / "proc/self/task" / std::to_string(thread) / "schedstat")) >>
      time.running >> time.waiting;
  return time;
}

MachineTime MachineTime::read(const std::filesystem::path& root) {
  std::istringstream stat = fields_of(contents(root / "proc/stat"));
  std::string line;
  std::array<std::int64_t, 8> ticks{};  // user nice system idle iowait irq softirq steal
  if (!(stat >> line) || !read_numbers(stat, ticks)) return {};
  const double total = std::accumulate(ticks.begin(), ticks.end(), 0.0);
  MachineTime time{total, total - static_cast<double>(ticks[3] + ticks[4]),
                   static_cast<double>(ticks[7])};
  std::getline(stat, line);
  while (std::getline(stat, line) && line.starts_with("cpu")) ++time.cores;
  return time;
}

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
  const std::string info = contents(root_ / "proc/meminfo");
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
  const std::string io = contents(root_ / "proc/self/io");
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

}  // namespace looptap
