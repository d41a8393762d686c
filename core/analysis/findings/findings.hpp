// What a report finds in a run.
#pragma once

#include "analysis/run_folder/run_data.hpp"
#include "support/findings/finding.hpp"

namespace looptap::analysis {

/// The gravest first.
std::vector<Finding> find_in(const RunData& run);

/// "problems" with an error or a warning; "unknown" with too few steps to tell; else "sound".
const char* verdict_on(const std::vector<Finding>& findings);

struct Change {
  std::string name;
  // Self time in a typical step.
  double before_ns = 0;
  double after_ns = 0;
};

/// The spans of either run, by how much slower they got.
std::vector<Change> changes_between(const RunData& before, const RunData& after);
std::vector<Finding> find_between(const RunData& before, const RunData& after);

/// Forward and backward, in all the first rank's active steps, by path. The model's own is "".
std::map<std::string, double> device_seconds_by_module(const RunData& run);
/// How many steps the run made.
std::int64_t all_steps(const RunData& run);
/// In nanoseconds, from the traces where there are any.
double typical_step(const RunData& run);

}  // namespace looptap::analysis
