#pragma once

#include "checks/shared/endings.hpp"
#include "checks/shared/run_rule.hpp"

namespace looptap::checks {

struct Dead : RunRule {
  static void describe(Spec<Dead>& spec) {
    spec.summary("The job died without closing its run.");
    spec.rule("dead", Severity::error)
        .needs("status")
        .supersedes("unfinished")
        .supersedes("too_few_steps")
        .explanation(
            "A rank is gone, and has left no word of how it ended, since it had neither "
            "`black_box` nor `flight_recorder`. With one of those, `crash` says more.")
        .wrong(R"(
_exit(0);  // skips all closing)")
        .right(R"(
return 0;)");
  }

  void judge() override {
    const std::vector<json> crashes = facts("crash");
    std::vector<std::int64_t> dead;
    std::int64_t step = 0;
    for (const json& status : facts("status")) {
      if (status.at("state") != "dead" || has_crashed(crashes, status.at("rank"))) continue;
      dead.push_back(status.at("rank"));
      step = status.at("step");
    }
    if (dead.empty()) return;
    report({fmt::format("{} died without closing its run, after step {} or later",
                        run().has_ranks ? fmt::format("rank {}", fmt::join(dead, ", ")) : "the job",
                        with_commas(step))},
           {{"ranks", dead}});
  }
};

}  // namespace looptap::checks
