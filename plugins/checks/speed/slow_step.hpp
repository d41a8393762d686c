#pragma once

#include "checks/shared/run_rule.hpp"
#include "support/stacks/places.hpp"
#include "support/traces/span_words.hpp"

namespace looptap::checks {

struct SlowStep : RunRule {
  double lost_seconds = 0.4;

  static void describe(Spec<SlowStep>& spec) {
    spec.summary("A step took far longer than the others.");
    spec.option("lost_seconds", &SlowStep::lost_seconds,
                "What slow steps must cost in all to be a warning.")
        .min(0);
    spec.rule("slow_step", Severity::warning)
        .explanation(
            "A traced step took at least 4 times the median, and 20 ms more than it. A step that "
            "was not traced must take 10 times the median, and 0.5 s. Or it takes 10 times the "
            "median and 10 ms, and "
            "`black_box` has caught three such steps at one place. The first three steps do "
            "not count, and nor do rollouts and evaluations. It is a note until such steps have "
            "cost 0.4 s in all. If the loop spent most of the lost time waiting for a core, the "
            "finding is about the machine.")
        .wrong(R"(
if (step % 500 == 0) upload(checkpoint);  // the loop waits for the network)")
        .right(R"(
if (step % 500 == 0) uploading = std::async(std::launch::async, upload, checkpoint);)");
  }

  void judge() override {
    summary_ = run();
    if (summary_.steps < std::int64_t{fewest_steps}) return not_seen("the run is too short");
    stretches_ = stretches();
    std::set<std::int64_t> traced;
    const auto by_rank = traced_steps(&traced);
    for (const auto& [rank, steps] : by_rank) {
      for (const TracedStep& step : steps) traced.insert(step.step);
      if (steps.size() >= fewest_steps) find_traced(rank, steps, by_rank.size() > 1);
    }
    find_untraced(traced);
    find_repeated();
    add_watchdogs_words();
    report_worst();
  }

 private:
  struct Stall {
    Finding finding;
    json evidence;
    double own_seconds = 0;  // without the wait for other ranks
    bool is_repeated = false;
  };

  /// A process's first steps are always slow: libraries load and caches fill.
  bool is_settling(std::int64_t step) const {
    constexpr std::int64_t steps_to_settle = 3;
    const std::int64_t turn =
        std::prev(summary_.models.upper_bound(std::max<std::int64_t>(step, 0)))->first;
    return step < turn + steps_to_settle || std::ranges::any_of(
                                                stretches_,
                                                [&](const Stretch& each) {
                                                  return each.begins_attempt &&
                                                         step >= each.first_step &&
                                                         step < each.first_step + steps_to_settle;
                                                });
  }

  /// If so, a step that waits for the device also waits for the work of those before it.
  bool is_host_ahead() const {
    return summary_.shares.share("device_wait") > 0 &&
           summary_.typical_step < summary_.mean_step / 2;
  }

  Stall& add(std::int64_t step, double seconds, double median, const std::string& where) {
    const bool lacked_core = std::ranges::any_of(stretches_, [&](const Stretch& each) {
      return step >= each.first_step && step < each.first_step + each.steps &&
             each.waiting_for_core * each.seconds > (seconds - median) / 2;
    });
    return stalls_[step] = {
               {.text = fmt::format("{} {} took {} times the median ({} against {}){}",
                                    summary_.noun(), with_commas(step), rounded(seconds / median),
                                    show_seconds(seconds), show_seconds(median), where),
                .cost_seconds = seconds - median,
                .is_about_machine = lacked_core,
                .waits_for_end = summary_.is_young()},
               {{"step", step}, {"seconds", seconds}, {"ratio", seconds / median}}};
  }

  void find_traced(std::int64_t rank, const std::vector<TracedStep>& steps, bool has_ranks) {
    constexpr double factor = 4;
    constexpr double shortest = 20e-3;
    // A rollout that comes before every so many steps is no stall.
    // Nor is the time between two calls of a model, in which a server is idle.
    const auto time_of = [&](const TracedStep& step) {
      return summary_.is_inference ? step.by_phase.at(1) : step.seconds - step.rollout;
    };
    // The traced steps may all be quicker than the rest of the run.
    const double median = std::max(median_over(steps, time_of), summary_.typical_step);
    for (const TracedStep& step : steps) {
      if (median <= 0 || step.heaviest_span->empty() ||
          time_of(step) < std::max(factor * median, median + shortest) || is_settling(step.step))
        continue;
      if (is_host_ahead() && (step.heaviest_span->starts_with("device_wait") ||
                              step.heaviest_span->starts_with("callback/")))
        continue;
      // Time in collectives is waiting for other ranks, so the rank with the most other time is the
      // cause.
      const double own = step.seconds - step.communication;
      if (stalls_.contains(step.step) && own < stalls_.at(step.step).own_seconds) continue;
      Stall& stall = add(step.step, time_of(step), median,
                         ", in " + span_in_words(*step.heaviest_span) +
                             (has_ranks ? fmt::format(" on rank {}", rank) : ""));
      stall.own_seconds = own;
      stall.evidence.update({{"span", *step.heaviest_span}, {"rank", rank}});
    }
  }

  void find_untraced(const std::set<std::int64_t>& traced) {
    constexpr double factor = 10;
    constexpr double shortest = 0.5;
    const double usual = summary_.typical_step;
    for (const Stretch& each : stretches_) {
      if (is_host_ahead() && 2 * each.shares.seconds.at("device_wait") > each.slowest_seconds)
        continue;
      if (usual > 0 && each.slowest_seconds >= std::max(factor * usual, shortest) &&
          !traced.contains(each.slowest_step) && !is_settling(each.slowest_step))
        add(each.slowest_step, each.slowest_seconds, usual, "").finding.advice =
            "No trace has it. The flight_recorder handler keeps such steps.";
    }
  }

  /// `black_box` catches a part of the stalls, and each line of `steps` has its slowest step.
  void find_repeated() {
    constexpr double factor = 10;
    constexpr double shortest = 0.01;
    constexpr std::size_t fewest = 3;
    const double usual = summary_.typical_step;
    std::map<std::string, std::vector<json>> by_place;
    for (json& each : facts("stalls")) {
      const std::string line = each.at("line");
      const std::string function = fmt::format(
          "{}in `{}`", summary_.has_ranks ? "on " + summary_.who(each.at("rank")) + " " : "",
          each.at("function").get<std::string>());
      const std::string place = function + (line.empty() ? "" : " (" + line + ")");
      const std::int64_t step = each.at("stalled_step");
      if (is_settling(step)) continue;
      if (const auto known = stalls_.find(step); known != stalls_.end()) {
        known->second.finding.advice = "It was " + place + ".";
        known->second.evidence.update({{"function", each.at("function")}, {"line", line}});
      } else {
        each["place"] = place;
        // The lines of one function that computes are one place.
        by_place[each.at("is_waiting") == true ? place : function].push_back(each);
      }
    }
    for (const auto& [key, caught] : by_place) {
      const std::int64_t first = caught.front().at("stalled_step");
      std::vector<double> times;
      for (const Stretch& each : stretches_) {
        const auto is_in_it = [&](const json& it) {
          return it.at("stalled_step") >= each.first_step &&
                 it.at("stalled_step") < each.first_step + each.steps;
        };
        if (each.slowest_seconds >= std::max(factor * usual, shortest) &&
            std::ranges::any_of(caught, is_in_it))
          times.push_back(each.slowest_seconds);
      }
      if (caught.size() < fewest || times.empty() || usual <= 0) continue;
      const double seconds = median_of(times);
      Stall& stall = add(first, seconds, usual, "");
      stall.finding.text = fmt::format(
          "at least {} steps stalled {}, from step {} on. The slowest take {}, against a median of "
          "{}",
          with_commas(std::ssize(caught)), caught.front().at("place").get<std::string>(),
          with_commas(first), show_seconds(seconds), show_seconds(usual));
      stall.finding.cost_seconds *= static_cast<double>(caught.size());
      stall.is_repeated = true;
      stall.evidence.update({{"function", caught.front().at("function")},
                             {"line", caught.front().at("line")},
                             {"rank", caught.front().at("rank")},
                             {"count", caught.size()}});
    }
  }

  void add_watchdogs_words() {
    const std::vector<json> hangs = facts("hang");
    for (const json& hang : hangs) {
      const json& loop = hang.at("threads").at(0);
      const auto slow = stalls_.find(hang.at("step"));
      if (slow == stalls_.end() || (loop.at("is_in_collective") == true && hangs.size() > 1))
        continue;
      slow->second.finding.advice = fmt::format(
          "The watchdog found {} {}{}.", summary_.has_ranks ? summary_.who(hang.at("rank")) : "it",
          step_in_words(hang), code_in_words(loop));
      slow->second.evidence["stack"] = loop.at("frames");
    }
  }

  void report_worst() {
    constexpr std::ptrdiff_t most = 3;
    std::vector<Stall> all;
    double lost = 0;
    for (const auto& [step, stall] : stalls_) lost += all.emplace_back(stall).finding.cost_seconds;
    std::ranges::stable_sort(all, std::greater(),
                             [](const Stall& each) { return each.finding.cost_seconds; });
    // Any machine has a hiccup now and then.
    if (!all.empty() && lost < lost_seconds) {
      for (Stall& each : all) each.finding.severity = Severity::note;
      if (!all.front().is_repeated)
        all.front().finding.advice +=
            " So short a stall may come from other work on its cores, such as looptap's in the "
            "background.";
    }
    if (std::ssize(all) > most)
      all[most - 1].finding.advice +=
          fmt::format(" {} more steps were slow too.", with_commas(std::ssize(all) - most));
    for (const Stall& each : std::span(all).first(std::min(std::ssize(all), most)))
      report(each.finding, each.evidence);
  }

  RunSummary summary_{};
  std::vector<Stretch> stretches_;
  std::map<std::int64_t, Stall> stalls_;
};

}  // namespace looptap::checks
