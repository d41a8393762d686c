#include "analysis/findings/kinds.hpp"
#include "support/stacks/places.hpp"

namespace looptap::analysis {
namespace {

constexpr double stall_factor = 4;
constexpr double shortest_stall_ns = 20e6;
constexpr double untraced_stall_factor = 10;
constexpr double shortest_untraced_stall_ns = 500e6;
constexpr double least_loss_ns = 400e6;
constexpr std::int64_t steps_to_settle = 3;

/// A process's first steps are always slow: libraries load and caches fill.
bool is_settling(const RunData& run, std::int64_t step) {
  return step < steps_to_settle || std::ranges::any_of(
                                       run.stretches,
                                       [&](const Stretch& each) {
                                         return each.begins_attempt && step >= each.first_step &&
                                                step < each.first_step + steps_to_settle;
                                       });
}

Finding stall(std::int64_t step, double ns, double median, const std::string& where,
              const std::string& advice) {
  return {Severity::warning,
          "slow_step",
          fmt::format("step {} took {} times the median ({} against {}){}", with_commas(step),
                      rounded(ns / median), show_time(ns), show_time(median), where),
          advice,
          {{"step", step}, {"seconds", ns / 1e9}, {"ratio", ns / median}},
          ns - median};
}

void add_worst_stalls(std::map<std::int64_t, Finding>& by_step, Findings& findings) {
  constexpr std::ptrdiff_t most = 3;
  Findings stalls;
  for (auto& [step, finding] : by_step) stalls.push_back(std::move(finding));
  std::ranges::stable_sort(stalls, std::greater(), &Finding::cost);
  // Any machine has a hiccup now and then.
  double lost_ns = 0;
  for (const Finding& each : stalls) lost_ns += each.cost;
  if (!stalls.empty() && lost_ns < least_loss_ns) {
    for (Finding& each : stalls) each.severity = Severity::note;
    stalls.front().advice +=
        " So short a stall may come from other work on its cores, such as looptap's in the "
        "background.";
  }
  if (std::ssize(stalls) > most)
    stalls[most - 1].advice +=
        fmt::format(" {} more steps were slow too.", with_commas(std::ssize(stalls) - most));
  findings.insert(findings.end(), stalls.begin(),
                  stalls.begin() + std::min(std::ssize(stalls), most));
}

}  // namespace

void find_slow_steps(const RunData& run, Findings& findings) {
  std::map<std::int64_t, Finding> by_step;
  std::map<std::int64_t, double> own_time;
  std::set<std::int64_t> traced;
  for (const auto& [rank, steps] : run.traced.steps) {
    // A rollout that comes before every so many steps is no stall.
    const auto time_of = [](const TracedStep& step) { return step.total() - step.rollout_ns; };
    const double median = median_over(steps, time_of);
    for (const TracedStep& step : steps) {
      traced.insert(step.batch);
      if (steps.size() < fewest_steps || median <= 0 || step.is_warmup ||
          step.heaviest_span == nullptr ||
          time_of(step) < std::max(stall_factor * median, median + shortest_stall_ns) ||
          is_settling(run, step.batch)) {
        continue;
      }
      // Time in collectives is waiting for other ranks, so the rank with the most other time is the
      // cause.
      const double own = step.total() - step.part(Part::communication);
      if (own < own_time[step.batch]) continue;
      own_time[step.batch] = own;
      const std::string on_rank =
          run.traced.steps.size() > 1 ? fmt::format(" on rank {}", rank) : "";
      Finding& found = by_step[step.batch] =
          stall(step.batch, time_of(step), median,
                ", in " + span_in_words(*step.heaviest_span) + on_rank, "");
      found.facts.update({{"span", *step.heaviest_span}, {"rank", rank}});
    }
  }
  const double usual = typical_step(run);
  for (const Stretch& stretch : run.stretches) {
    const double ns = stretch.slowest_seconds * 1e9;
    if (usual > 0 && ns >= std::max(untraced_stall_factor * usual, shortest_untraced_stall_ns) &&
        !traced.contains(stretch.slowest_step) && !is_settling(run, stretch.slowest_step)) {
      by_step[stretch.slowest_step] =
          stall(stretch.slowest_step, ns, usual, "",
                "No trace has it. The flight_recorder handler keeps such steps.");
    }
  }
  for (const auto& [rank, hang] : run.hangs) {
    const nlohmann::json& loop = hang.at("threads").at(0);
    const auto slow = by_step.find(hang.at("step"));
    if (slow == by_step.end() || (loop.at("is_in_collective") == true && run.hangs.size() > 1))
      continue;
    slow->second.advice = fmt::format("The watchdog found {} {}{}.",
                                      run.statuses.size() > 1 ? fmt::format("rank {}", rank) : "it",
                                      step_in_words(hang), code_in_words(loop));
    slow->second.facts["stack"] = loop.at("frames");
  }
  add_worst_stalls(by_step, findings);
}

}  // namespace looptap::analysis
