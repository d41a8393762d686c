// The base of the rules that compare the ranks of a job, by the facts that each records on its own.
#pragma once

#include "checks/shared/anatomy_rule.hpp"

namespace looptap::checks {

class RanksRule : public AnatomyRule {
 public:
  void judge() final;

 protected:
  /// The weights of the first rank and of another, at a step that both have examined.
  struct Pair {
    Weights first;
    Weights other;
  };
  /// For a rank that trains the same parameters as the first, in the order of the steps. Returns
  /// whether it has reported a finding.
  virtual bool judge_pairs(const std::vector<Pair>& pairs) = 0;
};

}  // namespace looptap::checks
