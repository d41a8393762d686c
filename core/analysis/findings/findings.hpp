// The problems that a report finds in a run.
#pragma once

#include "analysis/run_folder/run_data.hpp"

namespace looptap::analysis {

struct Finding {
  std::string kind;
  std::string text;
  std::string advice;
  nlohmann::json facts;
  /// The time that it cost, in nanoseconds, by which findings are ordered.
  double cost = 0;
};

/// Empty if the run has no problems.
std::vector<Finding> find_in(const RunData& run);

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
