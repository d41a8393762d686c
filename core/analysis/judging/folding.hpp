#pragma once

#include "analysis/judging/finding.hpp"
#include "registry/checks.hpp"

namespace looptap::analysis {

/// Folds each finding into the one that explains it, as their rules declare.
void fold_effects(std::vector<Finding>& findings, const registry::Checks& checks);

}  // namespace looptap::analysis
