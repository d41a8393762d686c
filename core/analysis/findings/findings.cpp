#include "analysis/findings/findings.hpp"

#include <fmt/ranges.h>

#include "analysis/findings/words.hpp"

namespace looptap::analysis {
namespace {

using formats::show_time;
using Findings = std::vector<Finding>;

// docs/live.md gives these to users.
constexpr double stall_factor = 4;
constexpr double shortest_stall_ns = 20e6;
constexpr double untraced_stall_factor = 10;
constexpr double shortest_untraced_stall_ns = 500e6;
constexpr double large_share = 0.2;
constexpr double shortest_wait_ns = 100e3;
constexpr std::size_t fewest_steps = 3;
constexpr std::int64_t steps_to_settle = 3;

double stretch_mean(const Stretch& stretch) {
  return stretch.seconds / static_cast<double>(stretch.steps) * 1e9;
}

double median_stretch(std::span<const Stretch> stretches, double (*measure)(const Stretch&)) {
  std::vector<double> values(stretches.size());
  std::ranges::transform(stretches, values.begin(), measure);
  return formats::median_of(std::move(values));
}

std::int64_t all_steps(const RunData& run) {
  std::int64_t steps = 0;
  for (const Stretch& stretch : run.stretches) steps += stretch.steps;
  return std::max(
      steps, run.traced.active_steps / std::max<std::int64_t>(std::ssize(run.traced.steps), 1));
}

/// A process's first steps are slow for reasons of their own.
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
  return {"slow_step",
          fmt::format("step {} took {} times the median ({} against {}){}", with_commas(step),
                      rounded(ns / median), show_time(ns), show_time(median), where),
          advice,
          {{"step", step}, {"seconds", ns / 1e9}, {"ratio", ns / median}},
          ns - median};
}

void find_stalls(const RunData& run, Findings& findings) {
  constexpr std::ptrdiff_t most = 3;
  std::map<std::int64_t, Finding> by_step;
  std::map<std::int64_t, double> own_time;
  std::set<std::int64_t> traced;
  for (const auto& [rank, steps] : run.traced.steps) {
    const double median = median_over(steps, &TracedStep::total);
    for (const TracedStep& step : steps) {
      traced.insert(step.batch);
      if (steps.size() < fewest_steps || median <= 0 || step.is_warmup ||
          step.heaviest_span == nullptr ||
          step.total() < std::max(stall_factor * median, median + shortest_stall_ns) ||
          is_settling(run, step.batch)) {
        continue;
      }
      // Where ranks wait for one another, the one that worked longest is the cause.
      const double own = step.total() - step.part(Part::communication);
      if (own < own_time[step.batch]) continue;
      own_time[step.batch] = own;
      const std::string on_rank =
          run.traced.steps.size() > 1 ? fmt::format(" on rank {}", rank) : "";
      Finding& found = by_step[step.batch] =
          stall(step.batch, step.total(), median,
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
  Findings stalls;
  for (auto& [step, finding] : by_step) stalls.push_back(std::move(finding));
  std::ranges::stable_sort(stalls, std::greater(), &Finding::cost);
  if (std::ssize(stalls) > most)
    stalls[most - 1].advice +=
        fmt::format(" {} more steps were slow too.", with_commas(std::ssize(stalls) - most));
  findings.insert(findings.end(), stalls.begin(),
                  stalls.begin() + std::min(std::ssize(stalls), most));
}

void find_data_wait(const RunData& run, Findings& findings) {
  double wait = median_stretch(run.stretches, [](const Stretch& each) {
    return each.between_seconds / static_cast<double>(each.steps) * 1e9;
  });
  double step = median_stretch(run.stretches, stretch_mean);
  if (const auto steps = run.traced.of_first_rank(); steps.size() >= fewest_steps) {
    wait = median_over(steps, [](const TracedStep& each) { return each.part(Part::data); });
    step = median_over(steps, &TracedStep::total);
  }
  if (wait < std::max(large_share * step, shortest_wait_ns) ||
      all_steps(run) < std::int64_t{fewest_steps})
    return;
  findings.push_back({"data_wait",
                      fmt::format("waiting for data takes {:.0f}% of a step ({} of {})",
                                  100 * wait / step, show_time(wait), show_time(step)),
                      "Prepare batches ahead, on other threads. Unless the loop marks its data "
                      "phase, all the time between steps counts here.",
                      {{"share", wait / step}},
                      wait * static_cast<double>(all_steps(run))});
}

/// Of the phases that a rank works in, the one in which it is furthest behind another.
std::size_t phase_behind(const std::vector<TracedStep>& slow,
                         const std::vector<TracedStep>& quick) {
  std::array<double, part_names.size()> behind{};
  for (std::size_t part = 0; part < behind.size(); ++part) {
    const auto time = [&](const TracedStep& step) { return step.parts.at(part); };
    if (static_cast<Part>(part) != Part::communication)
      behind.at(part) = median_over(slow, time) - median_over(quick, time);
  }
  return std::ranges::max_element(behind) - behind.begin();
}

void find_straggler(const RunData& run, Findings& findings) {
  constexpr double shortest_lag_ns = 1e6;
  std::vector<std::pair<double, std::int64_t>> waits;  // the one that waits least is waited for
  for (const auto& [rank, steps] : run.traced.steps) {
    if (steps.size() < fewest_steps) continue;
    waits.emplace_back(
        median_over(steps, [](const TracedStep& step) { return step.part(Part::communication); }),
        rank);
  }
  if (waits.size() < 2) return;
  std::ranges::sort(waits);
  const auto [least_wait, slow] = waits.front();
  const auto [usual_wait, quick] = waits[waits.size() / 2];
  const double lag = usual_wait - least_wait;
  const double step = median_over(run.traced.steps.at(quick), &TracedStep::total);
  if (lag < std::max(large_share * step, shortest_lag_ns)) return;

  const std::size_t part = phase_behind(run.traced.steps.at(slow), run.traced.steps.at(quick));
  std::map<std::string, int> heaviest;
  for (const TracedStep& each : run.traced.steps.at(slow)) {
    if (each.heaviest_span != nullptr) ++heaviest[*each.heaviest_span];
  }
  const std::string span = heaviest.empty()
                               ? "event/batch"
                               : std::ranges::max_element(heaviest, {}, [](const auto& each) {
                                   return each.second;
                                 })->first;
  const std::string where = static_cast<Part>(part) == Part::other
                                ? span_in_words(span)
                                : fmt::format("the {} phase", part_names.at(part));
  findings.push_back(
      {"straggler",
       fmt::format("the other ranks wait for rank {}, {} a step ({:.0f}%); it is slower in {}",
                   slow, show_time(lag), 100 * lag / step, where),
       "",
       {{"rank", slow}, {"phase", part_names.at(part)}, {"span", span}, {"seconds", lag / 1e9}},
       lag * static_cast<double>(all_steps(run))});
}

void find_slowdown(const RunData& run, Findings& findings) {
  constexpr std::size_t fewest_stretches = 30;
  constexpr double factor = 1.5;
  if (run.stretches.size() < fewest_stretches) return;
  const std::span all(run.stretches);
  const double early = median_stretch(all.first(all.size() / 4), stretch_mean);
  const double late = median_stretch(all.last(all.size() / 4), stretch_mean);
  if (late < factor * early || early <= 0) return;
  findings.push_back(
      {"slowdown",
       fmt::format("steps got {} times slower over the run, from {} to {}", rounded(late / early),
                   show_time(early), show_time(late)),
       "`looptap ctl RUN_FOLDER capture` shows a late step, to set beside an early one.",
       {{"ratio", late / early}},
       (late - early) * static_cast<double>(all_steps(run)) / 2});
}

void find_gaps(const RunData& run, Findings& findings) {
  std::vector<std::int64_t> dead;
  std::int64_t step = 0;
  for (const nlohmann::json& status : run.statuses) {
    if (status.at("state") != "dead") continue;
    dead.push_back(status.at("rank"));
    step = status.at("step");
  }
  if (!dead.empty()) {
    findings.push_back(
        {"dead",
         fmt::format(
             "{} died without closing its run, after step {} or later",
             run.statuses.size() > 1 ? fmt::format("rank {}", fmt::join(dead, ", ")) : "the job",
             with_commas(step)),
         "",
         {{"ranks", dead}}});
  }
  if (run.traced.dropped > 0) {
    findings.push_back({"dropped",
                        fmt::format("{} records were dropped, so the traces have gaps",
                                    with_commas(run.traced.dropped)),
                        "Record fewer steps, or raise the handler's queue_size.",
                        {{"records", run.traced.dropped}}});
  }
  for (const std::string& why : run.traced.unreadable)
    findings.push_back({"unreadable", formats::printable(why), "", nlohmann::json::object()});
}

}  // namespace

double typical_step(const RunData& run) {
  const double traced = median_over(run.traced.of_first_rank(), &TracedStep::total);
  return traced > 0 ? traced : median_stretch(run.stretches, stretch_mean);
}

std::vector<Finding> find_in(const RunData& run) {
  Findings findings;
  find_stalls(run, findings);
  find_data_wait(run, findings);
  find_straggler(run, findings);
  find_slowdown(run, findings);
  std::ranges::stable_sort(findings, std::greater(), &Finding::cost);
  if (!run.nan_reports.empty()) {
    const nlohmann::json& first = run.nan_reports.front();
    findings.insert(findings.begin(),
                    {"nan", formats::printable(first.at("message").get<std::string>()), "", first});
  }
  find_gaps(run, findings);
  return findings;
}

}  // namespace looptap::analysis
