#pragma once

#include "checks/shared/run_rule.hpp"
#include "support/traces/span_words.hpp"

namespace looptap::checks {

struct Straggler : RunRule {
  double share = large_share;

  static void describe(Spec<Straggler>& spec) {
    spec.summary("The other ranks wait for one rank.");
    spec.option("share", &Straggler::share, "The share of a step from which the wait is reported.")
        .min(0)
        .max(1);
    spec.rule("straggler", Severity::warning)
        .explanation(
            "In the traced steps, the other ranks wait in collectives for one rank, for at least "
            "20% of a step and at least 1 ms.")
        .wrong(R"(
if (rank == 0) save_sample_images(output);  // in every step)")
        .right(R"(
if (rank == 0 && step % 1000 == 0) save_sample_images(output);)");
  }

  void judge() override {
    constexpr double shortest_lag = 1e-3;
    const RunSummary summary = run();
    const auto by_rank = traced_steps();
    std::vector<std::pair<double, std::int64_t>> waits;  // the straggler waits least
    for (const auto& [rank, steps] : by_rank) {
      if (steps.size() >= fewest_steps)
        waits.emplace_back(median_over(steps, &TracedStep::communication), rank);
    }
    if (waits.size() < 2 && summary.has_ranks) not_seen("fewer than two ranks were traced");
    if (waits.size() < 2) return;
    std::ranges::sort(waits);
    const auto [least_wait, slow] = waits.front();
    const auto [usual_wait, quick] = waits[waits.size() / 2];
    const double lag = usual_wait - least_wait;
    const double step = median_over(by_rank.at(quick), &TracedStep::seconds);
    if (lag < std::max(share * step, shortest_lag)) return;

    const std::string phase = phase_behind(by_rank.at(slow), by_rank.at(quick));
    const std::string span = usual_heaviest_span(by_rank.at(slow));
    report({.text = fmt::format(
                "the other ranks wait for rank {}, {} a step ({:.0f}%); it is slower in {}", slow,
                show_seconds(lag), 100 * lag / step,
                phase == "other" ? span_in_words(span) : "the " + phase + " phase"),
            .cost_seconds = lag * static_cast<double>(summary.steps),
            .waits_for_end = summary.is_young()},
           {{"rank", slow}, {"phase", phase}, {"span", span}, {"seconds", lag}});
  }

 private:
  /// The phase in which the slow rank loses most time against the quick one, waits apart.
  static const char* phase_behind(const std::vector<TracedStep>& slow,
                                  const std::vector<TracedStep>& quick) {
    std::array<double, TracedStep::phases.size()> behind{};
    for (std::size_t i = 0; i < behind.size(); ++i) {
      const auto time = [&](const TracedStep& step) { return step.by_phase.at(i); };
      behind.at(i) = median_over(slow, time) - median_over(quick, time);
    }
    return TracedStep::phases.at(std::ranges::max_element(behind) - behind.begin());
  }

  static std::string usual_heaviest_span(const std::vector<TracedStep>& steps) {
    std::map<std::string, int> counts;
    for (const TracedStep& each : steps)
      ++counts[each.heaviest_span->empty() ? "event/batch" : *each.heaviest_span];
    return std::ranges::max_element(counts, {}, [](const auto& each) { return each.second; })
        ->first;
  }
};

}  // namespace looptap::checks
