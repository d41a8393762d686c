// Runs one rule in a process of its own, so that its faults harm nothing else.
#pragma once

#include "analysis/judging/finding.hpp"
#include "analysis/run_folder/run_data.hpp"
#include "registry/checks.hpp"

namespace looptap::analysis {

struct RuleResult {
  std::vector<Finding> findings;
  std::string not_seen;      // why, if the rule says so
  bool has_ignored = false;  // it met a module for which the config ignores it
  std::string failure;       // "crashed with SIGSEGV"
};

/// It forks, so the caller must have no other threads.
RuleResult run_rule(const registry::ChosenRule& rule, const RunData& run, double timeout_seconds);

}  // namespace looptap::analysis
