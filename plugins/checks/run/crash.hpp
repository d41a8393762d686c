#pragma once

#include "checks/shared/endings.hpp"
#include "checks/shared/run_rule.hpp"

namespace looptap::checks {

struct Crash : RunRule {
  static void describe(Spec<Crash>& spec) {
    spec.summary("The job has died.");
    spec.rule("crash", Severity::error)
        .needs("crash", "black_box")
        .supersedes("unfinished")
        .supersedes("too_few_steps")
        .explanation(
            "The job was ended by a signal or by an exception that nothing caught. With "
            "`black_box`, the finding has the step, the line and the stack. A Ctrl-C, or the "
            "crash of an attempt after which the job resumed, is only a warning.")
        .wrong(R"(
float weight = class_weights[label];  // label is 10, and there are 10 classes)")
        .right(R"(
TORCH_CHECK(label < class_weights.size(), "no class ", label);
float weight = class_weights[label];)");
  }

  void judge() override {
    for (const bool is_last_attempt : {true, false}) {
      std::vector<json> crashes = facts("crash");
      std::erase_if(
          crashes, [&](const json& each) { return each.at("is_last_attempt") != is_last_attempt; });
      if (crashes.empty()) continue;
      const json& crash = *std::ranges::min_element(crashes, is_likelier_cause);
      std::string text = (is_last_attempt ? "" : "in an earlier attempt, ") +
                         run().who(crash.at("rank")) + " " + crash_in_words(crash);
      if (crashes.size() > 1)
        text += fmt::format("; {} of the other ranks ended too", crashes.size() - 1);
      json evidence = evidence_of_place(crash, crash.at("place"));
      for (const char* key : {"rank", "signal", "exception", "is_last_attempt"})
        evidence[key] = crash.at(key);
      // The user knows of a Ctrl-C, and a job that has resumed has got over its crash.
      const bool is_mild = !is_last_attempt || crash.at("signal") == "SIGINT";
      const char* variety = crash.at("is_fault") == true ? "fault" : "from_outside";
      report({.text = text,
              .advice = advice_on(crash),
              .severity = is_mild ? Severity::warning : Severity::error,
              .variety = is_last_attempt ? variety : "earlier",
              .waits_for_end = !is_last_attempt},
             evidence);
    }
  }

 private:
  std::string advice_on(const json& crash) const {
    const json& frames = crash.at("place").at("frames");
    if (const std::string file = crash.at("changed_file"); !file.empty())
      return file + " has been rebuilt or is not on this machine, so its functions have no names.";
    if (crash.at("is_fault") == true) {
      const bool lacks_lines = !frames.empty() && frames.at(0).at(1) == "";
      return callers_in_words(crash.at("place")) +
             (lacks_lines ? " Built with -g, this would name the line." : "");
    }
    if (crash.at("signal") != "") return "";
    if (!was_on("black_box")) return "The black_box callback would name the signal and the line.";
    const std::string earlier = crash.at("earlier_signal");
    return (earlier.empty() ? "" : "It had handled " + earlier + ". ") +
           "It left no stack, so it was most likely SIGKILL, from the OOM killer or a scheduler. "
           "_exit() and a stack overflow on a thread other than the loop's leave none either.";
  }

  /// A launcher ends the other ranks once one has died, or they fail for lack of it.
  static bool is_likelier_cause(const json& one, const json& other) {
    const auto order = [](const json& crash) {
      const bool was_asked = crash.at("is_fault") == false && crash.at("signal") != "";
      return std::pair(was_asked, crash.at("ended_ns").get<std::int64_t>());
    };
    return order(one) < order(other);
  }
};

}  // namespace looptap::checks
