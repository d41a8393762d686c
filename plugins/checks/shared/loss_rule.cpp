#include "checks/shared/loss_rule.hpp"

namespace looptap::checks {

bool LossRule::has_steady_steps() {
  // Steps differ in length where each plays one episode, and its loss is a sum over that.
  std::set<std::int64_t> lengths;
  if (const auto by_rank = traced_steps(); !by_rank.empty()) {
    for (const TracedStep& step : by_rank.begin()->second) lengths.insert(step.training_spans);
  }
  lengths.erase(0);
  if (lengths.size() > 2 && 2 * *lengths.rbegin() > 3 * *lengths.begin()) return false;
  return run().shares.share("inference") == 0;
}

bool LossRule::has_one_objective(const Curves& curves) {
  // A loop with a loss for each optimizer, such as a GAN, has metrics named "loss/NAME".
  const auto is_of_optimizer = [](const auto& each) { return each.first.starts_with("loss/"); };
  return std::ranges::none_of(curves, is_of_optimizer) &&
         (curves.size() == 1 || curves.contains("loss"));
}

void LossRule::judge() {
  std::map<std::int64_t, Curves> by_model;
  read("losses", [&](const Fact& loss) {
    by_model[loss["model"].integer()][loss["name"].text()].add(loss["step"].integer(),
                                                               loss["value"].number());
  });
  const bool has_steady_steps = this->has_steady_steps();
  for (const auto& [model, curves] : by_model)
    judge_model(curves, has_steady_steps && has_one_objective(curves));
  if (run().steps < steps_to_judge) not_seen("the run is too short");
}

void LossRule::judge_model(const Curves& curves, bool is_fixed) const {
  const auto order = [](const Fault& each) {
    return std::pair(each.finding.severity, each.evidence.at("step").get<std::int64_t>());
  };
  std::optional<Fault> worst;
  for (const auto& [name, curve] : curves) {
    std::optional<Fault> found =
        judge_curve(name == "loss" ? "the loss" : "`" + name + "`", curve, is_fixed);
    if (!found || (worst && order(*worst) <= order(*found))) continue;
    found->evidence["metric"] = name;
    worst = std::move(found);
  }
  if (worst) report(worst->finding, worst->evidence);
}

}  // namespace looptap::checks
