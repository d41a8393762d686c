#pragma once

#include "checks/shared/run_rule.hpp"

namespace looptap::checks {

struct Unfinished : RunRule {
  static void describe(Spec<Unfinished>& spec) {
    spec.summary("An exception or exit() ended the loop.");
    spec.rule("unfinished", Severity::error)
        .needs("status")
        .supersedes("too_few_steps")
        .explanation(
            "The run was closed in the middle of its loop, by an exception or by a call of "
            "exit().")
        .wrong(R"(
if (loss.item<double>() < goal) std::exit(0);  // inside a step)")
        .right(R"(
if (loss.item<double>() < goal) break;)");
  }

  void judge() override {
    if (std::ranges::any_of(facts("crash"),
                            [](const json& each) { return each.at("is_last_attempt") == true; }))
      return;
    for (const json& status : facts("status")) {
      if (status.value("is_unfinished", json()) != true) continue;
      return report({fmt::format("the loop{} was left by an exception or by exit(), after {} steps",
                                 run().has_ranks ? " of rank " + status.at("rank").dump() : "",
                                 with_commas(status.at("step"))),
                     "The program's own output should say why."},
                    {{"step", status.at("step")}, {"rank", status.at("rank")}});
    }
  }
};

}  // namespace looptap::checks
