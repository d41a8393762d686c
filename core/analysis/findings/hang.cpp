// A job that has stopped making steps.
#include <fmt/ranges.h>

#include "analysis/findings/kinds.hpp"
#include "support/stacks/places.hpp"

namespace looptap::analysis {
namespace {

using nlohmann::json;

/// hang.json lists the loop's thread first.
const json& loop_of(const json& hang) { return hang.at("threads").at(0); }

/// Follows the mutexes from the loop's thread. Without one, it names a thread of the program's.
std::string other_threads_in_words(const json& hang) {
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
                        printable(place.at("state").get<std::string>()), code_in_words(place));
  }
  return text;
}

std::string ranks_in_words(const std::vector<std::int64_t>& ranks) {
  constexpr std::size_t most_named = 8;
  if (ranks.size() > most_named) return fmt::format("{} ranks", ranks.size());
  return fmt::format("rank{} {}", ranks.size() > 1 ? "s" : "", fmt::join(ranks, ", "));
}

std::string where_it_hangs(const json& hang) {
  return step_in_words(hang) + code_in_words(loop_of(hang));
}

/// Without the watchdog, a running job's status tells only that no step has come.
void find_silence(const RunData& run, Findings& findings) {
  constexpr double shortest_seconds = 10;
  const json& status = run.statuses.front();
  const double seconds = status.at("seconds_since_step");
  const std::string share = status.value("share", "other");
  if (status.at("state") != "running" || status.at("step") == 0 || share == "eval" ||
      share == "inference" || seconds < std::max(shortest_seconds, 10 * typical_step(run) / 1e9))
    return;
  findings.push_back(
      {Severity::warning,
       "hang",
       fmt::format("the job has made no step for {} after its first {}", show_time(seconds * 1e9),
                   with_commas(status.at("step"))),
       "The black_box callback would say where it is, and whether it only evaluates or saves.",
       {{"step", status.at("step")}, {"phase", share}, {"rank", status.at("rank")}}});
}

}  // namespace

void find_hang(const RunData& run, Findings& findings) {
  if (run.hangs.empty() && !run.statuses.empty() && !has_black_box(run))
    find_silence(run, findings);
  std::vector<std::int64_t> waiting;
  std::vector<std::int64_t> elsewhere;
  for (const auto& [rank, hang] : run.hangs) {
    if (hang.at("outcome") != "went_on")
      (loop_of(hang).at("is_in_collective") == true ? waiting : elsewhere).push_back(rank);
  }
  if (waiting.empty() && elsewhere.empty()) return;
  // Ranks that all wait may be in different collectives, and then the one behind is the odd one.
  const auto step_of = [&](std::int64_t rank) {
    return run.hangs.at(rank).at("step").get<std::int64_t>();
  };
  const std::int64_t rank =
      *std::ranges::min_element(elsewhere.empty() ? waiting : elsewhere, {}, step_of);
  const json& hang = run.hangs.at(rank);
  std::string text =
      fmt::format("{} {} {}: it had made no step for {}",
                  run.statuses.size() > 1 ? fmt::format("rank {}", rank) : "the job",
                  hang.at("outcome") == "ended" ? "was ended by the watchdog, as it hung" : "hung",
                  where_it_hangs(hang), show_time(hang.at("seconds").get<double>() * 1e9));
  std::erase(waiting, rank);
  if (!waiting.empty() && !elsewhere.empty()) {
    text = fmt::format("rank {} never reached the collective: it hung {}. It holds up {}, {}", rank,
                       where_it_hangs(hang), ranks_in_words(waiting),
                       where_it_hangs(run.hangs.at(waiting.front())));
  } else if (!waiting.empty()) {
    text += fmt::format(". Also in a collective: {}, {}", ranks_in_words(waiting),
                        where_it_hangs(run.hangs.at(waiting.back())));
  }
  std::vector<std::int64_t> silent;
  for (const json& status : run.statuses) {
    const auto own = run.hangs.find(status.at("rank"));
    if (own == run.hangs.end() || own->second.at("outcome") == "went_on")
      silent.push_back(status.at("rank"));
  }
  if (!silent.empty() && elsewhere.empty())
    text +=
        fmt::format(". It may be waiting for {}, which reported no hang", ranks_in_words(silent));
  json facts = facts_of_place(hang, loop_of(hang));
  facts.update({{"rank", rank}, {"waiting_ranks", waiting}, {"threads", hang.at("threads")}});
  findings.push_back({Severity::error, "hang", text,
                      other_threads_in_words(hang) + callers_in_words(loop_of(hang)), facts});
}

}  // namespace looptap::analysis
