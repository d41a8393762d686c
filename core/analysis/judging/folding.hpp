#pragma once

#include "analysis/judging/finding.hpp"
#include "registry/checks.hpp"

namespace looptap::analysis {

/// Folds each finding into the one that explains it, as their rules declare.
void fold_effects(std::vector<Finding>& findings, const registry::Checks& checks);

/// The step in a finding's evidence, if it has one.
std::optional<double> step_of(const Finding& finding);

}  // namespace looptap::analysis
