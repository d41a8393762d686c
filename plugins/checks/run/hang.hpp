#pragma once

#include "checks/shared/endings.hpp"
#include "checks/shared/run_rule.hpp"

namespace looptap::checks {

struct Hang : RunRule {
  static void describe(Spec<Hang>& spec) {
    spec.summary("The job has stopped making steps.");
    spec.rule("hang", Severity::error)
        .needs("hang", "black_box")
        .supersedes("crash/from_outside")
        .supersedes("unfinished")
        .supersedes("too_few_steps")
        .explanation(
            "The watchdog of `black_box` saw no step for too long, and says where each thread and"
            " each rank is. Without `black_box`, a warning says only that a running job has made "
            "no step for 10 seconds, and for 10 times as long as usual.")
        .wrong(R"(
if (loss.isfinite().item<bool>()) group->allreduce(gradients)->wait();  // not on every rank)")
        .right(R"(
group->allreduce(gradients)->wait();  // every rank takes part in every collective)");
  }

  void judge() override {
    const std::vector<json> all = facts("hang");
    if (all.empty() && !was_on("black_box")) report_silence();
    Hangs hangs;
    for (const json& hang : all) {
      if (hang.at("outcome") != "went_on") hangs[hang.at("rank")] = hang;
    }
    if (!hangs.empty()) report_hang(hangs);
  }

 private:
  using Hangs = std::map<std::int64_t, json>;  // by rank

  /// hang.json lists the loop's thread first.
  static const json& loop_of(const json& hang) { return hang.at("threads").at(0); }

  /// Follows the mutexes from the loop's thread. Without one, it names a thread of the program's.
  static std::string other_threads_in_words(const json& hang) {
    const json& threads = hang.at("threads");
    std::string text;
    std::set<json> seen{loop_of(hang).at("thread")};
    for (const json* waiter = &loop_of(hang); waiter->at("mutex_owner") != 0;) {
      const json& owner = waiter->at("mutex_owner");
      if (!seen.insert(owner).second) {
        if (owner == waiter->at("thread"))
          return text + "That thread locks a mutex that it holds already. ";
        return text + "That waits for a mutex of " +
               (owner == loop_of(hang).at("thread") ? "the loop's" : "thread " + owner.dump()) +
               ", so they are deadlocked. ";
      }
      const auto found = std::find_if(threads.begin(), threads.end(),
                                      [&](const json& each) { return each.at("thread") == owner; });
      if (found == threads.end()) break;
      waiter = &*found;
      text += "It waits for a mutex that " + thread_in_words(*waiter) + " holds" +
              code_in_words(*waiter) + ". ";
    }
    constexpr std::size_t most_others = 3;
    for (const json& place : threads) {
      if (place.at("frames").empty() || seen.size() > most_others ||
          !seen.insert(place.at("thread")).second)
        continue;
      text += fmt::format("Meanwhile {} is {}{}. ", thread_in_words(place),
                          place.at("state").get<std::string>(), code_in_words(place));
    }
    return text;
  }

  static std::string ranks_in_words(const std::vector<std::int64_t>& ranks) {
    constexpr std::size_t most_named = 8;
    if (ranks.size() > most_named) return fmt::format("{} ranks", ranks.size());
    return fmt::format("rank{} {}", ranks.size() > 1 ? "s" : "", fmt::join(ranks, ", "));
  }

  static std::string where_it_hangs(const json& hang) {
    return step_in_words(hang) + code_in_words(loop_of(hang));
  }

  /// Without the watchdog, a running job's status tells only that no step has come.
  void report_silence() const {
    constexpr double shortest_seconds = 10;
    const json status = facts("status").at(0);
    const double seconds = status.at("seconds_since_step");
    const std::string share = status.value("share", "other");
    if (status.at("state") != "running" || status.at("step") == 0 || share == "eval" ||
        !facts("graphs").empty() || share == "inference" ||
        seconds < std::max(shortest_seconds, 10 * run().typical_step))
      return;
    report({.text = fmt::format("the job has made no step for {} after its first {}",
                                show_seconds(seconds), with_commas(status.at("step"))),
            .advice = "The black_box callback would say where it is, and whether it only evaluates "
                      "or saves.",
            .severity = Severity::warning,
            .waits_for_end = true},
           {{"step", status.at("step")}, {"phase", share}, {"rank", status.at("rank")}});
  }

  void report_hang(const Hangs& hangs) const {
    std::vector<std::int64_t> waiting;
    std::vector<std::int64_t> elsewhere;
    for (const auto& [rank, hang] : hangs) {
      // NCCL's calls return once they are queued, so a rank waits for the others at a later line.
      const bool waits = loop_of(hang).at("is_in_collective") == true ||
                         (run().has_ranks && loop_of(hang).value("is_in_device_wait", false));
      (waits ? waiting : elsewhere).push_back(rank);
    }
    // Ranks that all wait may be in different collectives, and then the one behind is the odd one.
    const auto step_of = [&](std::int64_t rank) {
      return hangs.at(rank).at("step").get<std::int64_t>();
    };
    const std::int64_t rank =
        *std::ranges::min_element(elsewhere.empty() ? waiting : elsewhere, {}, step_of);
    const json& hang = hangs.at(rank);
    std::string text = fmt::format(
        "{} {} {}: it had made no step for {}", run().who(rank),
        hang.at("outcome") == "ended" ? "was ended by the watchdog, as it hung" : "hung",
        where_it_hangs(hang), show_seconds(hang.at("seconds")));
    std::erase(waiting, rank);
    if (!waiting.empty() && !elsewhere.empty()) {
      text = fmt::format("rank {} never reached the collective: it hung {}. It holds up {}, {}",
                         rank, where_it_hangs(hang), ranks_in_words(waiting),
                         where_it_hangs(hangs.at(waiting.front())));
    } else if (!waiting.empty()) {
      text += fmt::format(". Also in a collective: {}, {}", ranks_in_words(waiting),
                          where_it_hangs(hangs.at(waiting.back())));
    }
    std::vector<std::int64_t> silent;
    for (const json& status : facts("status")) {
      if (!hangs.contains(status.at("rank"))) silent.push_back(status.at("rank"));
    }
    if (!silent.empty() && elsewhere.empty())
      text +=
          fmt::format(". It may be waiting for {}, which reported no hang", ranks_in_words(silent));
    json evidence = evidence_of_place(hang, loop_of(hang));
    evidence.update({{"rank", rank}, {"waiting_ranks", waiting}, {"threads", hang.at("threads")}});
    // The watchdog has logged it already.
    report({.text = text,
            .advice = other_threads_in_words(hang) + callers_in_words(loop_of(hang)),
            .waits_for_end = true},
           evidence);
  }
};

}  // namespace looptap::checks
