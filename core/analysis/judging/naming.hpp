// Says which model and which module a finding means.
#pragma once

#include "analysis/judging/finding.hpp"
#include "analysis/run_folder/run_data.hpp"

namespace looptap::analysis {

/// In a run that trains several models in turn, adds the "model" of its step to the evidence.
void note_model(Finding& finding, const RunData& run);
/// Names those models. A finding that many of them share is told of the first two.
void name_models(std::vector<Finding>& findings, const RunData& run);
/// Turns "`0`" into "`0 (Linear)`".
void name_numbered_modules(std::vector<Finding>& findings, const RunData& run);

}  // namespace looptap::analysis
