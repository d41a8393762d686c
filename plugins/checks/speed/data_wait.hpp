#pragma once

#include "checks/shared/own_code.hpp"
#include "checks/shared/timed_operators.hpp"

namespace looptap::checks {

struct DataWait : RunRule {
  double share = large_share;

  static void describe(Spec<DataWait>& spec) {
    spec.summary("The loop waits for its data.");
    spec.option("share", &DataWait::share, "The share of a step from which the wait is reported.")
        .min(0)
        .max(1);
    spec.rule("data_wait", Severity::warning)
        .supersedes("tiny_operators/data")
        .supersedes("hotspot/data")
        .explanation(
            "Data takes at least 20% of the time and 0.1 ms a step, throughout the run, and no "
            "GPU is kept busy meanwhile. The finding names the function that makes the data, also "
            "on another thread. A program that only runs a model may be waiting for requests, so "
            "there it is a note.")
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
    const double part = is_measured ? measured_share(summary) : share_between_steps();
    const double wait = part * summary.mean_step;
    if (part < share || wait < shortest_wait) return;
    Finding finding{
        .text = summary.is_inference
                    ? fmt::format("{:.0f}% of the time passes between calls, in getting data",
                                  100 * part)
                    : fmt::format("waiting for data takes {:.0f}% of a step ({} of {})", 100 * part,
                                  show_seconds(wait), show_seconds(summary.mean_step)),
        .advice = summary.is_inference ? "" : "Prepare batches ahead, on other threads.",
        .severity = summary.is_inference ? Severity::note : Severity::warning,
        .cost_seconds = wait * static_cast<double>(summary.steps),
        .waits_for_end = summary.is_young()};
    json evidence{{"share", part}};
    add_place(summary, finding, evidence);
    if (!is_measured)
      finding.advice +=
          " Unless the loop marks its data phase, all the time between steps counts here.";
    report(finding, evidence);
  }

 private:
  void add_place(const RunSummary& summary, Finding& finding, json& evidence) const {
    const std::optional<BusyLine> tiny = TimedSteps(facts("operators")).tiny();
    const std::vector<json> ranks = facts("samples");
    const Sampled sampled(ranks.empty() ? json{{"stacks", json::array()}} : ranks.front());
    // A sample does not know that the program's own code between two operators is for data.
    const bool is_all_data = summary.shares.share("other") < summary.shares.share("data") / 2;
    const std::set<std::string> shares{"data", is_all_data ? "other" : "data"};
    const std::optional<OwnFunction> own = dominant(sampled.of_loop(shares));
    if (tiny && !tiny->runs_model && !tiny->function.empty() && !(own && own->is_waiting)) {
      const OwnFunction place{tiny->function, 0, tiny->line, ""};
      finding.text += "; " + place.in_words() + " calls " + tiny->in_words(summary.noun());
      finding.advice = tiny->advice();
      return evidence.update(
          {{"function", tiny->function}, {"line", tiny->line}, {"calls", tiny->calls}});
    }
    if (!own) return;
    const std::optional<OwnFunction> other =
        own->waits_for_thread ? dominant(sampled.holding_up(shares)) : std::nullopt;
    const OwnFunction& place = other ? *other : *own;
    finding.text += other ? "; the loop waits for another thread, which is mostly in "
                    : own->waits_for_thread ? "; the loop waits for another thread, in "
                    : own->is_waiting       ? "; the loop is mostly blocked in "
                                            : ", mostly in ";
    finding.text += place.in_words();
    evidence.update({{"function", place.mostly_in.empty() ? place.name : place.mostly_in},
                     {"line", place.busiest_line},
                     {"is_on_other_thread", other.has_value()}});
    if (summary.is_inference || !own->is_waiting) return;
    finding.advice =
        other ? "Make that function faster, or run it on more threads at once."
        : own->waits_for_thread
            ? "Make the work that it waits for faster, or give that more threads or workers."
            : "Prepare batches ahead, on other threads or workers. If they already are, add more.";
  }

  static std::optional<OwnFunction> dominant(const std::vector<OwnFunction>& functions) {
    double total = 0;
    for (const OwnFunction& each : functions) total += each.seconds;
    if (functions.empty() || 2 * functions.front().seconds <= total) return std::nullopt;
    return functions.front();
  }

  /// The folders of release 0.1 do not tell data from the rest of the time between steps.
  double share_between_steps() {
    const auto by_rank = traced_steps();
    if (!by_rank.empty() && by_rank.begin()->second.size() >= fewest_steps) {
      return median_over(by_rank.begin()->second, [](const TracedStep& each) {
        return each.seconds > 0 ? each.by_phase.front() / each.seconds : 0;
      });
    }
    return median_over(stretches(), [](const Stretch& each) {
      return each.seconds > 0 ? each.between_seconds / each.seconds : 0;
    });
  }

  /// One long stall is a slow step, and no slow loader.
  double measured_share(const RunSummary& summary) const {
    const std::vector<Stretch> all = stretches();
    const double usual_share = median_over(all, [](const Stretch& each) {
      return each.shares.total() > 0 ? each.shares.share("data") : 1;
    });
    return usual_share >= share / 2 && !is_one_stall(summary, all) ? summary.shares.share("data")
                                                                   : 0;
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
