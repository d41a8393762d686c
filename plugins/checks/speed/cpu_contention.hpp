#pragma once

#include "checks/shared/run_rule.hpp"
#include "debug/health/health_file.hpp"

namespace looptap::checks {

struct CpuContention : RunRule {
  double share = large_share;

  static void describe(Spec<CpuContention>& spec) {
    spec.summary("The loop is ready to run, and has no core to run on.");
    spec.option("share", &CpuContention::share,
                "The share of the time from which the wait is reported.")
        .min(0)
        .max(1);
    spec.rule("cpu_contention", Severity::warning)
        .needs("health", "health")
        .explanation(
            "The loop waited for a core for 20% of the time. The `cause` is its container's "
            "`quota`, its own `threads`, or `others`. This is about the machine: it does not "
            "change the verdict, and fails a gate only if it is selected by its id.")
        .wrong(R"(
torch::set_num_threads(64);  // in a container with 4 cores)")
        .right(R"(
torch::set_num_threads(4);)");
  }

  void judge() override {
    constexpr double seconds_to_be_sure = 30;  // any machine is busy for a moment
    std::vector<json> ranks = facts("health");
    if (ranks.empty()) return not_seen("`health` has recorded nothing");
    // A run of under a second cannot have lost much.
    std::erase_if(ranks, [](const json& each) { return each.at("cpu").at("seconds") < 1; });
    const auto worst = std::ranges::max_element(
        ranks, {}, [](const json& each) { return lost_share(each.at("cpu")); });
    if (worst == ranks.end() || lost_share(worst->at("cpu")) < share) return;
    const plugins::CoreUse use = worst->at("cpu");
    const Cause cause = cause_of(use);
    report({.text = fmt::format("{}the loop waited for a core for {:.0f}% of the time: {}",
                                run().where(worst->at("rank")), 100 * lost_share(use), cause.words),
            .advice = cause.advice,
            .cost_seconds = lost_share(use) * use.seconds,
            .is_about_machine = true,
            .waits_for_end = use.seconds < seconds_to_be_sure},
           {{"share", lost_share(use)},
            {"cause", cause.name},
            {"threads", use.busy_threads},
            {"cores", use.cores},
            {"rank", worst->at("rank")}});
  }

 private:
  struct Cause {
    const char* name;
    std::string words;
    std::string advice;
  };

  /// The kernel adds up the time that each core was throttled.
  static double throttled_share(const plugins::CoreUse& use) {
    return use.throttled_seconds / use.seconds /
           std::max(std::min(static_cast<double>(use.busy_threads), use.cores), 1.0);
  }
  static double lost_share(const plugins::CoreUse& use) {
    return std::min(std::max(use.loop_waiting_seconds / use.seconds, throttled_share(use)), 1.0);
  }

  static Cause cause_of(const plugins::CoreUse& use) {
    const std::string threads =
        fmt::format("{} busy thread{}", use.busy_threads, use.busy_threads == 1 ? "" : "s");
    const std::string cores = fmt::format("{:g} core{}", use.cores, use.cores == 1 ? "" : "s");
    const std::string fewer_threads =
        "Set OMP_NUM_THREADS, or call set_num_threads, so that those threads and the loader's "
        "workers fit the cores. `looptap tune` finds the best number.";
    if (use.quota_cores > 0 && throttled_share(use) >= lost_share(use) / 2) {
      return {"quota",
              fmt::format("its container has a quota of {:g} cores, and it runs {}",
                          use.quota_cores, threads),
              fewer_threads + " LibTorch does not look at the quota. Or raise it."};
    }
    if (static_cast<double>(use.busy_threads) > use.cores)
      return {"threads", fmt::format("it runs {} on {}", threads, cores), fewer_threads};
    return {"others",
            fmt::format("it runs {}, and other processes are using its {}", threads, cores),
            "Step times from this run say little about the program. `top` shows what else runs; "
            "if that is the job's other ranks, give each fewer threads."};
  }
};

}  // namespace looptap::checks
