// What has got slower or faster from one run to another.
#pragma once

#include "analysis/judging/finding.hpp"
#include "analysis/run_folder/run_data.hpp"

namespace looptap::analysis {

struct Change {
  std::string name;
  // Self time in a typical step.
  double before_ns = 0;
  double after_ns = 0;
};

/// The spans of either run, by how much slower they got.
std::vector<Change> changes_between(const RunData& before, const RunData& after);
std::vector<Finding> find_between(const RunData& before, const RunData& after);

}  // namespace looptap::analysis
