#pragma once

#include "checks/shared/loss_rule.hpp"
#include "checks/shared/run_rule.hpp"

namespace looptap::checks {

struct TooFewSteps : RunRule {
  static void describe(Spec<TooFewSteps>& spec) {
    spec.summary("The run is too short to tell that it is sound.");
    spec.rule("too_few_steps", Severity::note)
        .explanation(
            "The run has made fewer than 20 steps. The rules on training still report what they "
            "find, but they do not pass.")
        .wrong(R"(
for (int step = 0; step < 5; ++step) train_one_step();)")
        .right(R"(
for (int step = 0; step < 100; ++step) train_one_step();)");
  }

  void judge() override {
    const std::int64_t steps = run().steps;
    if (steps >= steps_to_judge || run().is_inference) return;
    report({steps == 0 ? "the run has made no steps"
                       : fmt::format("the run has made {} step{}, too few to tell that it is sound",
                                     steps, steps == 1 ? "" : "s")},
           {{"steps", steps}});
  }
};

}  // namespace looptap::checks
