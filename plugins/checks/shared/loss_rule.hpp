// The base of the rules on a loss's curve.
#pragma once

#include "checks/shared/loss_curve.hpp"
#include "checks/shared/run_rule.hpp"

namespace looptap::checks {

/// A run with fewer steps is too short to tell that it is sound.
inline constexpr std::int64_t steps_to_judge = 20;

class LossRule : public RunRule {
 public:
  /// Several losses mostly share a cause, so each model gets only its gravest and earliest finding.
  void judge() final;

 protected:
  struct Fault {
    Finding finding;
    json evidence;  // with its "step"
  };
  /// `loss` is "the loss", or "`loss/Critic`". The objective is not known to be fixed in a loop
  /// that has rollouts or several losses, where sound losses jump and climb.
  virtual std::optional<Fault> judge_curve(const std::string& loss, const LossCurve& curve,
                                           bool has_fixed_objective) const = 0;

 private:
  using Curves = std::map<std::string, LossCurve>;

  bool has_steady_steps();
  static bool has_one_objective(const Curves& curves);
  void judge_model(const Curves& curves, bool is_fixed) const;
};

}  // namespace looptap::checks
