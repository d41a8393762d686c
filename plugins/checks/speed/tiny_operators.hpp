#pragma once

#include "checks/shared/timed_operators.hpp"

namespace looptap::checks {

struct TinyOperators : RunRule {
  static void describe(Spec<TinyOperators>& spec) {
    spec.summary("One line calls many operators that each do next to nothing.");
    spec.rule("tiny_operators", Severity::note)
        .needs("operators", "operator_times")
        .explanation(
            "In most of the steps whose operators were timed, one line calls at least 100 that "
            "take under 10 microseconds each, and 20% of the time in operators. On an accelerator "
            "it is reported only if the device waits for the host.")
        .wrong(R"(
for (int row = 0; row < 512; ++row) batch[row] = table[rows[row]];)")
        .right(R"(
auto batch = table.index_select(0, rows);)");
  }

  void judge() override {
    const RunSummary summary = run();
    const std::optional<BusyLine> found = TimedSteps(facts("operators")).tiny();
    if (!found || found->function.empty() || summary.is_device_bound()) return;
    report({.text = fmt::format("`{}`{} calls {}", found->function,
                                found->line.empty() ? "" : " (" + found->line + ")",
                                found->in_words(summary.noun())),
            .advice = found->advice(),
            .cost_seconds = summary.shares.total(),
            .variety = found->runs_model ? "model" : "data"},
           {{"function", found->function}, {"line", found->line}, {"calls", found->calls}});
  }
};

}  // namespace looptap::checks
