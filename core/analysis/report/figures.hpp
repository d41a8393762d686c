// The figures that follow a report's findings: its losses, and the time of a step or a call.
#pragma once

#include "analysis/run_folder/run_data.hpp"

namespace looptap::analysis {

// These give whole lines, or "".
std::string losses_in_words(const RunData& run);
/// A line, or "" if none was on.
std::string speed_ups_in_words(const RunData& run);
std::string time_in_words(const RunData& run);

/// The first and last value of each loss.
nlohmann::json losses_of(const RunData& run);
/// The models that were trained in turn, each with its first step and its losses.
nlohmann::json models_of(const RunData& run);
/// The times of the calls in a run that only runs a model.
nlohmann::json calls_of(const RunData& run);

}  // namespace looptap::analysis
