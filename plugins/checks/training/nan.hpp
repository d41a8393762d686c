#pragma once

#include "checks/shared/run_rule.hpp"
#include "support/text/json_values.hpp"

namespace looptap::checks {

struct Nan : RunRule {
  static void describe(Spec<Nan>& spec) {
    spec.summary("An operator made a NaN or an infinity.");
    spec.rule("nan", Severity::error)
        .needs("nan", "nan")
        .supersedes("diverged")
        .supersedes("not_learning")
        .causes("skipped_updates")
        .supersedes("unfinished")
        .supersedes("too_few_steps")
        .explanation(
            "The `nan` hook found a NaN or an infinity that reached the loss, a gradient or a "
            "weight, and names the operator and the line that made it. If the loss had diverged "
            "before, the report tells of the NaN as a part of `diverged`.")
        .wrong(R"(
auto loss = -(target * probabilities.log()).sum();  // log(0))")
        .right(R"(
auto loss = -(target * torch::log_softmax(scores, 1)).sum();)");
  }

  void judge() override {
    const RunSummary summary = run();
    std::map<std::int64_t, json> firsts;  // by model
    read("nan", [&](const Fact& fact) {
      const std::int64_t step = fact["step"].integer();
      json& first = firsts[summary.model_at(step)];
      if (first.is_null() || step < first.at("step")) first = json_of(fact.abi());
    });
    // The hook has logged them already.
    for (const auto& [model, first] : firsts)
      report({.text = first.at("message"), .waits_for_end = true}, first);
  }
};

}  // namespace looptap::checks
