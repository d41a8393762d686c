// What the rules, taken together, say of a run.
#pragma once

#include "analysis/judging/finding.hpp"
#include "analysis/run_folder/run_data.hpp"
#include "registry/checks.hpp"

namespace looptap::analysis {

/// Why a rule on training is not seen, where that is the reason.
inline constexpr const char* only_runs_model = "the program only runs a model";

struct RuleState {
  std::string id;
  std::string group;
  std::string_view state;  // "passed", "found", "ignored" or "not_seen"
  std::string why_not_seen{};
};

struct Judgement {
  std::vector<Finding> findings;  // the gravest first
  std::vector<RuleState> rules;
  /// "problems" with an error or a warning on the program. Else "sound" if the rules on training
  /// were all seen and no rule failed, and "unknown" if not.
  std::string_view verdict;
  bool is_inference = false;
  /// Whether a built-in rule was not seen because its recorder was off, which `inherits: checkup`
  /// would mend.
  bool lacks_checkup = false;
  /// Why the run fails the gate, a line for each reason. Empty if it passes, or there is no gate.
  std::vector<std::string> gate_failures;
};

/// `given` are findings that come from no rule, as those of a comparison do.
Judgement judge(const RunData& run, const registry::Checks& checks,
                std::vector<Finding> given = {});

}  // namespace looptap::analysis
