// A loop that is ready to run, and has no core to run on.
#include <fmt/format.h>

#include "debug/health/rules/rules.hpp"

namespace looptap::plugins {

std::optional<Finding> cpu_contention(const CoreUse& use) {
  constexpr double shortest_seconds = 1;
  constexpr double large_share = 0.2;
  if (use.seconds < shortest_seconds) return std::nullopt;
  // The kernel adds up the time that each core was throttled.
  const double throttled =
      std::min(use.throttled_seconds / use.seconds /
                   std::max(std::min(static_cast<double>(use.busy_threads), use.cores), 1.0),
               1.0);
  const double waiting = std::min(use.loop_waiting_seconds / use.seconds, 1.0);
  const double share = std::max(waiting, throttled);
  if (share < large_share) return std::nullopt;

  const std::string threads =
      fmt::format("{} busy thread{}", use.busy_threads, use.busy_threads == 1 ? "" : "s");
  const std::string cores = fmt::format("{:g} core{}", use.cores, use.cores == 1 ? "" : "s");
  const char* fewer_threads =
      "Set OMP_NUM_THREADS, or call set_num_threads, so that those threads and the loader's "
      "workers fit the cores.";
  const auto finding = [&](const char* cause, const std::string& why, const std::string& advice) {
    return Finding{
        Severity::warning,
        "cpu_contention",
        fmt::format("the loop waited for a core for {:.0f}% of the time: {}", 100 * share, why),
        advice,
        {{"share", share}, {"cause", cause}, {"threads", use.busy_threads}, {"cores", use.cores}},
        share * use.seconds * 1e9};
  };
  if (use.quota_cores > 0 && throttled >= share / 2) {
    return finding(
        "quota",
        fmt::format("its container has a quota of {:g} cores, and it runs {}", use.quota_cores,
                    threads),
        std::string(fewer_threads) + " LibTorch does not look at the quota. Or raise it.");
  }
  if (static_cast<double>(use.busy_threads) > use.cores)
    return finding("threads", fmt::format("it runs {} on {}", threads, cores), fewer_threads);
  return finding(
      "others", fmt::format("it runs {}, and other processes are using its {}", threads, cores),
      "Step times from this run say little about the program. `top` shows what else runs; "
      "if that is the job's other ranks, give each fewer threads.");
}

}  // namespace looptap::plugins
