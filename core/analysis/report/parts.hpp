// What the report, the comparison and the live view all say of a run.
#pragma once

#include "analysis/judging/judgement.hpp"

namespace looptap::analysis {

/// "a+b", or "default". Empty for the folder of release 0.1, which did not record it.
std::string experiment_of(const RunData& run);
/// Null for the folder of release 0.1, which did not measure them.
nlohmann::json shares_of(const RunData& run);
/// The first rank's memory.json, or null.
nlohmann::json memory_of(const RunData& run);
/// Nanoseconds over steps, from steps.jsonl.
Series step_series(const RunData& run);
nlohmann::json findings_to_json(const std::vector<Finding>& findings);

/// A sentence or two; "" if the findings speak for themselves.
std::string verdict_in_words(const Judgement& judgement);
/// Lines that say how many rules were checked, which were not, and how to change that.
std::vector<std::string> coverage_in_words(const Judgement& judgement);
/// "backward 52%, forward 40%", or "".
std::string shares_in_words(const RunData& run);
// These two give whole lines, or "".
std::string memory_in_words(const nlohmann::json& memory);
/// It takes what findings_to_json gives.
std::string findings_in_words(const nlohmann::json& findings);

}  // namespace looptap::analysis
