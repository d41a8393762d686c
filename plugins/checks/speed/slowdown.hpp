#pragma once

#include "checks/shared/timed_operators.hpp"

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
            "finding is about the machine. If the late steps run more forward passes, as when "
            "episodes grow, it is a note. Of several models, only the one with most steps counts.")
        .wrong(R"(
history.push_back(loss.detach());
double mean = torch::stack(history).mean().item<double>();  // longer in every step)")
        .right(R"(
sum += loss.item<double>();
double mean = sum / ++count;)");
  }

  void judge() override {
    constexpr std::size_t fewest_stretches = 30;
    const RunSummary summary = run();
    const std::vector<Stretch> all = of_one_model(summary);
    if (all.size() < fewest_stretches) return;
    const std::span first = std::span(all).first(all.size() / 4);
    const std::span last = std::span(all).last(all.size() / 4);
    const auto step_time = [&](const Stretch& each) {
      const double idle = summary.is_inference ? each.between_seconds : 0;
      return (each.seconds - idle) / static_cast<double>(each.steps);
    };
    const double early = median_over(first, step_time);
    const double late = median_over(last, step_time);
    if (late < factor * early || early <= 0) return;
    const auto with_a_core = [&](const Stretch& each) {
      return step_time(each) * (1 - each.waiting_for_core);
    };
    const bool is_machine =
        median_over(last, with_a_core) < factor * median_over(first, with_a_core);
    const std::string more_work = growth_of_work(late / early, summary);
    report({.text = fmt::format("{}s got {} times slower over the run, from {} to {}{}",
                                summary.noun(), rounded(late / early), show_seconds(early),
                                show_seconds(late), more_work),
            .advice = !more_work.empty() ? ""
                      : is_machine ? "The later steps waited for a core."
                                   : "`looptap ctl RUN_FOLDER capture` shows a late step, to set "
                                     "beside an early one.",
            .severity = more_work.empty() ? Severity::warning : Severity::note,
            .cost_seconds = (late - early) * static_cast<double>(summary.steps) / 2,
            .is_about_machine = is_machine,
            .waits_for_end = summary.is_young()},
           {{"ratio", late / early}});
  }

 private:
  std::vector<Stretch> of_one_model(const RunSummary& summary) const {
    std::map<std::int64_t, std::vector<Stretch>> by_model{{0, {}}};
    for (const Stretch& each : stretches())
      by_model[summary.model_at(each.first_step)].push_back(each);
    return std::ranges::max_element(by_model, {}, [](auto& it) { return it.second.size(); })
        ->second;
  }

  /// "" unless more forward passes account for much of the slowing.
  std::string growth_of_work(double ratio, const RunSummary& summary) const {
    const auto calls = TimedSteps(facts("operators")).forward_calls();
    if (calls.size() < 2) return "";
    const auto [first_step, before] = *calls.begin();
    const auto [last_step, after] = *calls.rbegin();
    if (static_cast<double>(after) < std::sqrt(ratio) * static_cast<double>(before)) return "";
    return fmt::format(
        ", as they do more: the forward passes ran {} operators in {} {}, and {} in {} {}",
        with_commas(before), summary.noun(), with_commas(first_step), with_commas(after),
        summary.noun(), with_commas(last_step));
  }
};

}  // namespace looptap::checks
