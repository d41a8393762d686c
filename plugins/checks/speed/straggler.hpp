#pragma once

#include "checks/shared/own_code.hpp"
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
            "The other ranks wait in collectives for one rank, for at least 20% of a step and at "
            "least 1 ms. The finding says what that rank does meanwhile. Where the host does not "
            "wait, as with NCCL, it goes by the traced steps.")
        .supersedes("data_wait")
        .supersedes("hotspot/collective_wait")
        .wrong(R"(
if (rank == 0) save_sample_images(output);  // in every step)")
        .right(R"(
if (rank == 0 && step % 1000 == 0) save_sample_images(output);)");
  }

  void judge() override {
    summary_ = run();
    if (!summary_.has_ranks && traced_steps().size() < 2) return;
    const std::optional<Lag> lag =
        summary_.shares.share("collective_wait") > 0 && !summary_.device_busy ? whole_lag()
                                                                              : traced_lag();
    constexpr double shortest = 1e-3;
    if (!lag || lag->seconds < std::max(share * lag->step, shortest)) return;
    json evidence{
        {"rank", lag->rank}, {"phase", lag->phase}, {"span", lag->span}, {"seconds", lag->seconds}};
    std::string where = lag->phase != "other" ? "the " + lag->phase + " phase"
                        : lag->span.empty()   ? "its own code"
                                              : span_in_words(lag->span);
    if (const std::optional<OwnFunction> place = place_of(*lag)) {
      where += (place->is_waiting ? ", blocked in " : ", mostly in ") + place->in_words();
      evidence.update({{"function", place->name}, {"line", place->busiest_line}});
    }
    report({.text = fmt::format(
                "the other ranks wait for rank {}, {} a step ({:.0f}%{}); it is slower in {}",
                lag->rank, show_seconds(lag->seconds), 100 * lag->seconds / lag->step,
                lag->is_traced ? " of " + summary_.which_traced : "", where),
            .cost_seconds = lag->seconds * static_cast<double>(summary_.steps),
            .waits_for_end = summary_.is_young()},
           evidence);
  }

 private:
  struct Lag {
    std::int64_t rank;
    double seconds;
    double step;
    std::string phase;
    std::string span;
    bool is_traced;
  };

  std::optional<Lag> whole_lag() {
    std::vector<std::pair<Shares, std::int64_t>> ranks;  // in a step
    read("ranks", [&](const Fact& fact) {
      if (fact["steps"].integer() < std::int64_t{fewest_steps}) return;
      Shares shares = shares_in(fact);
      for (auto& [name, seconds] : shares.seconds) seconds /= fact["steps"].number();
      ranks.emplace_back(shares, fact["rank"].integer());
    });
    if (ranks.size() < 2) return not_seen("fewer than two ranks have made steps"), std::nullopt;
    // The straggler waits least.
    std::ranges::sort(ranks, {},
                      [](auto& each) { return each.first.seconds.at("collective_wait"); });
    const auto& [slow, rank] = ranks.front();
    const Shares& quick = ranks[ranks.size() / 2].first;
    const auto behind = [&](const auto& each) {
      return each.second - quick.seconds.at(each.first);
    };
    const auto traced = traced_steps();
    const bool is_traced = traced.contains(rank) && !traced.at(rank).empty();
    return Lag{rank,
               quick.seconds.at("collective_wait") - slow.seconds.at("collective_wait"),
               summary_.mean_step,
               std::ranges::max_element(slow.seconds, {}, behind)->first,
               is_traced ? usual_heaviest_span(traced.at(rank)) : "",
               false};
  }

  std::optional<Lag> traced_lag() {
    const auto by_rank = traced_steps();
    std::vector<std::pair<double, std::int64_t>> waits;
    for (const auto& [rank, steps] : by_rank) {
      if (steps.size() >= fewest_steps)
        waits.emplace_back(median_over(steps, &TracedStep::communication), rank);
    }
    if (waits.size() < 2) return not_seen("fewer than two ranks were traced"), std::nullopt;
    std::ranges::sort(waits);
    const auto [least_wait, slow] = waits.front();
    const auto [usual_wait, quick] = waits[waits.size() / 2];
    return Lag{slow,
               usual_wait - least_wait,
               median_over(by_rank.at(quick), &TracedStep::seconds),
               phase_behind(by_rank.at(slow), by_rank.at(quick)),
               usual_heaviest_span(by_rank.at(slow)),
               true};
  }

  /// A function that takes at least half as long as the others wait.
  std::optional<OwnFunction> place_of(const Lag& lag) const {
    if (lag.phase != "data" && lag.phase != "other") return std::nullopt;
    for (const json& fact : facts("samples")) {
      if (fact.at("rank") != lag.rank) continue;
      const std::vector<OwnFunction> functions = Sampled(fact).of_loop({"data", "other"});
      if (!functions.empty() &&
          2 * functions.front().seconds > lag.seconds * static_cast<double>(summary_.steps))
        return functions.front();
    }
    return std::nullopt;
  }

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

  RunSummary summary_{};
};

}  // namespace looptap::checks
