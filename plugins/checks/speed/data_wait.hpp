#pragma once

#include "checks/shared/run_rule.hpp"

namespace looptap::checks {

struct DataWait : RunRule {
  double share = large_share;

  static void describe(Spec<DataWait>& spec) {
    spec.summary("The loop waits for its data.");
    spec.option("share", &DataWait::share, "The share of a step from which the wait is reported.")
        .min(0)
        .max(1);
    spec.rule("data_wait", Severity::warning)
        .explanation(
            "Data takes at least 20% of the time and 0.1 ms a step, throughout the run, and no "
            "GPU is kept busy meanwhile.")
        .wrong(R"(
auto loader = torch::data::make_data_loader(dataset, DataLoaderOptions(64));)")
        .right(R"(
auto loader = torch::data::make_data_loader(dataset, DataLoaderOptions(64).workers(4));)");
  }

  void judge() override {
    constexpr double shortest_wait = 100e-6;
    const RunSummary summary = run();
    if (summary.steps < std::int64_t{fewest_steps}) return not_seen("the run is too short");
    // A device that has work queued all along loses nothing by the host's wait.
    if (summary.is_device_bound()) return;
    const bool is_measured = summary.shares.total() > 0;
    const auto [wait, step] = is_measured ? measured_wait(summary) : wait_between_steps();
    if (wait < std::max(share * step, shortest_wait)) return;
    report({.text = fmt::format("waiting for data takes {:.0f}% of a step ({} of {})",
                                100 * wait / step, show_seconds(wait), show_seconds(step)),
            .advice = std::string("Prepare batches ahead, on other threads.") +
                      (is_measured ? ""
                                   : " Unless the loop marks its data phase, all the time between "
                                     "steps counts here."),
            .cost_seconds = wait * static_cast<double>(summary.steps),
            .waits_for_end = summary.is_young()},
           {{"share", wait / step}});
  }

 private:
  struct Wait {
    double seconds;
    double step;
  };

  std::optional<Wait> traced_wait() {
    const auto by_rank = traced_steps();
    if (by_rank.empty() || by_rank.begin()->second.size() < fewest_steps) return std::nullopt;
    const std::vector<TracedStep>& steps = by_rank.begin()->second;
    return Wait{median_over(steps, [](const TracedStep& each) { return each.by_phase.front(); }),
                median_over(steps, &TracedStep::seconds)};
  }

  /// The folders of release 0.1 do not tell data from the rest of the time between steps.
  Wait wait_between_steps() {
    const std::vector<Stretch> all = stretches();
    const auto between = [](const Stretch& each) {
      return each.between_seconds / static_cast<double>(each.steps);
    };
    return traced_wait().value_or(
        Wait{median_over(all, between), median_over(all, &Stretch::mean_step)});
  }

  Wait measured_wait(const RunSummary& summary) {
    if (const std::optional<Wait> traced = summary.has_data_spans ? traced_wait() : std::nullopt)
      return *traced;
    // One long stall is a slow step, and no slow loader.
    const std::vector<Stretch> all = stretches();
    const double usual_share = median_over(all, [](const Stretch& each) {
      return each.shares.total() > 0 ? each.shares.share("data") : 1;
    });
    const double step = summary.shares.total() / static_cast<double>(summary.steps - 1);
    const bool is_usual = usual_share >= share / 2 && !is_one_stall(summary, all);
    return {is_usual ? summary.shares.share("data") * step : 0, step};
  }

  /// In a short run, the median stretch may be the one with the stall.
  bool is_one_stall(const RunSummary& summary, const std::vector<Stretch>& all) const {
    double longest = 0;
    for (const Stretch& each : all) longest = std::max(longest, each.slowest_seconds);
    const double total = summary.shares.total();
    return summary.shares.seconds.at("data") - longest < share * (total - longest) &&
           longest > 10 * summary.typical_step && 2 * longest > total;
  }
};

}  // namespace looptap::checks
