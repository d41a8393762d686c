// The findings on training, each kind in a file of its own. docs/findings.md gives their
// thresholds.
#pragma once

#include <optional>
#include <span>

#include "debug/health/rules/evidence.hpp"
#include "debug/health/rules/loss_curve.hpp"
#include "support/findings/finding.hpp"

namespace looptap::plugins {

using ParameterList = std::span<const ParameterHealth>;

/// All that is wrong with training, with one finding for each cause. The objective is not known to
/// be fixed in a loop that has rollouts or several losses, where sound losses jump and climb.
std::vector<Finding> diagnose(const Losses& losses, ParameterList parameters,
                              bool has_fixed_objective);

std::optional<Finding> diverged(const std::string& name, const LossCurve& curve,
                                bool has_fixed_objective);
std::optional<Finding> loss_spike(const std::string& name, const LossCurve& curve,
                                  bool has_fixed_objective);
std::optional<Finding> no_gradient(ParameterList parameters);
std::optional<Finding> zero_gradient(ParameterList parameters);
std::optional<Finding> exploding_gradient(ParameterList parameters);
std::optional<Finding> vanishing_gradient(ParameterList parameters);
std::optional<Finding> dead_units(ParameterList parameters);
std::optional<Finding> skipped_updates(const SkippedUpdates& skipped);
std::optional<Finding> cpu_contention(const CoreUse& use);

/// "the loss", or "`loss/Critic`".
std::string loss_in_words(const std::string& name);
/// The modules that own these parameters, each once and in order.
std::vector<std::string> modules_of(const std::vector<const ParameterHealth*>& parameters);
/// "`a`, `b`, `c` and 4 more"
std::string names_in_words(const std::vector<std::string>& names);

}  // namespace looptap::plugins
