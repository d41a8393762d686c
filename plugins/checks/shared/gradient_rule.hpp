// The base of the rules on gradients, whose facts are in health.json.
#pragma once

#include "checks/shared/run_rule.hpp"
#include "debug/health/health_file.hpp"

namespace looptap::checks {

using plugins::ParameterHealth;
using ParameterList = std::span<const ParameterHealth>;

class GradientRule : public RunRule {
 public:
  void judge() final;

 protected:
  /// It is called for each model. The list is not empty, and lacks the modules for which the config
  /// ignores this rule.
  virtual void judge_parameters(ParameterList parameters) = 0;
  /// A running job logs such a finding only after 100 steps.
  void report_on_gradients(Finding finding, const json& evidence) const;
  /// Says so if no gradient has had enough samples.
  void require_samples(ParameterList parameters) const;
};

/// The modules that own these parameters, each once and in order.
std::vector<std::string> modules_of(const std::vector<const ParameterHealth*>& parameters);
/// "`a`, `b`, `c` and 4 more"
std::string names_in_words(const std::vector<std::string>& names);

}  // namespace looptap::checks
