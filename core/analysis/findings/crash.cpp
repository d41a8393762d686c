// A job that has died.
#include "analysis/findings/kinds.hpp"
#include "analysis/run_folder/endings.hpp"
#include "stacks/crashes.hpp"
#include "support/stacks/places.hpp"

namespace looptap::analysis {
namespace {

using nlohmann::json;

std::string advice_on_crash(const RunData& run, const json& crash) {
  const json& frames = crash.at("place").at("frames");
  if (const std::string file = crash.at("changed_file"); !file.empty())
    return printable(file) +
           " has been rebuilt or is not on this machine, so its functions have no names.";
  if (crash.at("is_fault") == true) {
    const bool lacks_lines = !frames.empty() && frames.at(0).at(1) == "";
    return callers_in_words(crash.at("place")) +
           (lacks_lines ? " Built with -g, this would name the line." : "");
  }
  if (crash.at("signal") != "") return "";
  if (!has_black_box(run)) return "The black_box callback would name the signal and the line.";
  const std::string earlier = crash.at("earlier_signal");
  return (earlier.empty() ? "" : "It had handled " + printable(earlier) + ". ") +
         "It left no stack, so it was most likely SIGKILL, from the OOM killer or a scheduler. "
         "_exit() and a stack overflow on a thread other than the loop's leave none either.";
}

/// A hang's finding says all about a job that was then ended from outside.
bool follows_hang(const RunData& run, const json& crash) {
  return crash.at("is_fault") == false && std::ranges::any_of(run.hangs, [](const auto& each) {
           return each.second.at("outcome") != "went_on";
         });
}

/// A launcher ends the other ranks once one has died, or they fail for lack of it.
bool is_likelier_cause(const json& one, const json& other) {
  const auto order = [](const json& crash) {
    const bool was_asked = crash.at("is_fault") == false && crash.at("signal") != "";
    return std::pair(was_asked, crash.at("ended_ns").get<std::int64_t>());
  };
  return order(one) < order(other);
}

}  // namespace

void find_crash(const RunData& run, Findings& findings) {
  for (const bool is_last_attempt : {true, false}) {
    std::vector<std::int64_t> ranks;
    for (const auto& [rank, crash] : run.crashes) {
      if (is_of_last_attempt(run, rank, crash) == is_last_attempt) ranks.push_back(rank);
    }
    if (ranks.empty()) continue;
    const std::int64_t rank = *std::ranges::min_element(
        ranks, is_likelier_cause,
        [&](std::int64_t each) -> const json& { return run.crashes.at(each); });
    const json& crash = run.crashes.at(rank);
    if (is_last_attempt && follows_hang(run, crash)) continue;
    const std::string who = run.statuses.size() > 1 ? fmt::format("rank {}", rank) : "the job";
    std::string text = (is_last_attempt ? "" : "in an earlier attempt, ") + who + " " +
                       stacks::crash_in_words(crash);
    if (ranks.size() > 1)
      text += fmt::format("; {} of the other ranks ended too", ranks.size() - 1);
    json facts = facts_of_place(crash, crash.at("place"));
    facts.update({{"rank", rank},
                  {"signal", crash.at("signal")},
                  {"exception", crash.at("exception")},
                  {"is_last_attempt", is_last_attempt}});
    // The user knows of a Ctrl-C, and a job that has resumed has got over its crash.
    const bool is_mild = !is_last_attempt || crash.at("signal") == "SIGINT";
    findings.push_back({is_mild ? Severity::warning : Severity::error, "crash", text,
                        advice_on_crash(run, crash), facts});
  }
}

bool has_black_box(const RunData& run) {
  return std::ranges::any_of(
      run.statuses.front().value("plugins", json::array()), [](const json& plugin) {
        return plugin.is_object() && plugin.value("name", json()) == "black_box";
      });
}

json facts_of_place(const json& moment, const json& place) {
  const json& frames = place.at("frames");
  return {{"step", moment.at("step")},
          {"phase", moment.at("share")},
          {"spans", place.at("spans")},
          {"function", frames.empty() ? "" : frames.at(0).at(0)},
          {"line", frames.empty() ? "" : frames.at(0).at(1)},
          {"stack", frames}};
}

}  // namespace looptap::analysis
