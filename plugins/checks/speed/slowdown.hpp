#pragma once

#include "checks/shared/run_rule.hpp"

namespace looptap::checks {

struct Slowdown : RunRule {
  double factor = 1.5;

  static void describe(Spec<Slowdown>& spec) {
    spec.summary("Steps get slower as the run goes on.");
    spec.option("factor", &Slowdown::factor, "How many times as long the late steps must take.")
        .min(1);
    spec.rule("slowdown", Severity::warning)
        .needs("steps")
        .explanation(
            "In a run of at least 15 seconds, the steps of the last quarter take at least 1.5 "
            "times as long as those of the first. If waiting for a core explains that, the "
            "finding is about the machine.")
        .wrong(R"(
history.push_back(loss.detach());
double mean = torch::stack(history).mean().item<double>();  // longer in every step)")
        .right(R"(
sum += loss.item<double>();
double mean = sum / ++count;)");
  }

  void judge() override {
    constexpr std::size_t fewest_stretches = 30;
    const std::vector<Stretch> all = stretches();
    if (all.size() < fewest_stretches) return;
    const std::span first = std::span(all).first(all.size() / 4);
    const std::span last = std::span(all).last(all.size() / 4);
    const double early = median_over(first, &Stretch::mean_step);
    const double late = median_over(last, &Stretch::mean_step);
    if (late < factor * early || early <= 0) return;
    const auto with_a_core = [](const Stretch& each) {
      return each.mean_step() * (1 - each.waiting_for_core);
    };
    const bool is_machine =
        median_over(last, with_a_core) < factor * median_over(first, with_a_core);
    const RunSummary summary = run();
    report({.text = fmt::format("steps got {} times slower over the run, from {} to {}",
                                rounded(late / early), show_seconds(early), show_seconds(late)),
            .advice = is_machine ? "The later steps waited for a core."
                                 : "`looptap ctl RUN_FOLDER capture` shows a late step, to set "
                                   "beside an early one.",
            .cost_seconds = (late - early) * static_cast<double>(summary.steps) / 2,
            .is_about_machine = is_machine,
            .waits_for_end = summary.is_young()},
           {{"ratio", late / early}});
  }
};

}  // namespace looptap::checks
