// Whether the accelerator sets the pace, or what it waits for.
#include <fmt/ranges.h>

#include "analysis/findings/kinds.hpp"

namespace looptap::analysis {
namespace {

using infer::Share;

/// The program's lines that wait for the device, the longest wait first.
std::vector<std::string> waiting_lines(const Traced& traced) {
  constexpr std::string_view start = "device_wait ";
  constexpr std::size_t most = 3;
  std::multimap<std::int64_t, std::string, std::greater<>> by_time;
  for (const auto& [name, row] : traced.spans) {
    if (name.starts_with(start) && row.total.count() > 0)
      by_time.emplace(row.total.total(), printable(name.substr(start.size())));
  }
  std::vector<std::string> lines;
  for (const auto& [time, line] : by_time) {
    if (lines.size() < most) lines.push_back(line);
  }
  return lines;
}

Finding device_bound(const RunData& run) {
  const double busy = run.traced.device.busy();
  Finding finding{
      Severity::note,
      "device_bound",
      fmt::format("the device is busy for {:.0f}% of the time, and sets the pace", 100 * busy),
      "",
      {{"busy", busy}}};
  // The heaviest module that has none inside it.
  const std::map<std::string, double> modules = device_seconds_by_module(run);
  const auto is_leaf = [&](const std::string& path) {
    const auto next = modules.lower_bound(path + ".");
    return !path.empty() && (next == modules.end() || !next->first.starts_with(path + "."));
  };
  const auto heaviest = std::ranges::max_element(
      modules, {}, [&](const auto& each) { return is_leaf(each.first) ? each.second : 0; });
  if (heaviest == modules.end() || !is_leaf(heaviest->first)) return finding;
  finding.text +=
      fmt::format("; `{}` has {:.0f}% of its work", printable(heaviest->first),
                  std::min(100 * heaviest->second * 1e9 / run.traced.device.busy_ns, 100.0));
  finding.facts["module"] = heaviest->first;
  return finding;
}

Finding device_idle(const RunData& run) {
  struct Cause {
    double share;
    const char* name;
    const char* words;
    const char* advice;
  };
  const double launching = run.share(Share::forward) + run.share(Share::backward) +
                           run.share(Share::optimizer) + run.share(Share::eval) +
                           run.share(Share::inference);
  const Cause cause =
      std::ranges::max({Cause{run.share(Share::data), "data", "data", ""},
                        Cause{run.share(Share::other), "other", "the program's own code", ""},
                        Cause{run.share(Share::looptap), "looptap", "looptap's callbacks",
                              "Give the costly ones a schedule."},
                        Cause{launching, "launches", "the host to launch its kernels",
                              "Larger batches give each kernel more to do."}},
                       {}, &Cause::share);
  const double busy = run.traced.device.busy();
  const std::vector<std::string> lines = waiting_lines(run.traced);
  std::string advice = cause.advice;
  if (!lines.empty())
    advice += fmt::format(" The host waits for the device at {}, and so cannot work ahead.",
                          fmt::join(lines, ", "));
  return {Severity::warning,
          "device_idle",
          fmt::format("the device has work queued for only {:.0f}% of the time; it waits for {}",
                      100 * busy, cause.words),
          advice,
          {{"busy", busy}, {"waits_for", cause.name}, {"lines", lines}}};
}

}  // namespace

std::map<std::string, double> device_seconds_by_module(const RunData& run) {
  std::map<std::string, double> seconds;
  for (const auto& [name, row] : run.traced.modules) {
    if (row.device_ns > 0) seconds[module_of(name).path] += row.device_ns / 1e9;
  }
  return seconds;
}

void find_device_use(const RunData& run, Findings& findings) {
  if (run.traced.device.period_ns <= 0) return;
  const bool is_bound = run.traced.device.busy() >= 1 - large_share;
  findings.push_back(is_bound ? device_bound(run) : device_idle(run));
}

}  // namespace looptap::analysis
