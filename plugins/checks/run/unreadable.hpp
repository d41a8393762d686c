#pragma once

#include "checks/shared/run_rule.hpp"

namespace looptap::checks {

struct Unreadable : RunRule {
  static void describe(Spec<Unreadable>& spec) {
    spec.summary("One of the run's files could not be read.");
    spec.rule("unreadable", Severity::warning)
        .explanation(
            "A trace or a flight file is damaged or cut short. The report rests on the other "
            "files.")
        .wrong(R"(
scp -r node:runs/first .  # broken off halfway)")
        .right(R"(
rsync -a node:runs/first .  # again, until it succeeds)");
  }

  void judge() override {
    const json reasons = facts("run").at(0).at("unreadable");
    for (const json& why : reasons) report({.text = why, .waits_for_end = true});
  }
};

}  // namespace looptap::checks
