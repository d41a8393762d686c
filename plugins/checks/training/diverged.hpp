#pragma once

#include "checks/shared/loss_rule.hpp"

namespace looptap::checks {

struct Diverged : LossRule {
  static void describe(Spec<Diverged>& spec) {
    spec.summary("The loss has left its range, and has not come back.");
    spec.rule("diverged", Severity::error)
        .needs("losses")
        .causes("gradient_size/exploding")
        .causes("dead_units")
        .causes_later("nan")
        .supersedes("not_learning")
        .supersedes("loss_spike")
        .supersedes("gradient_size/vanishing")
        .supersedes("unfinished")
        .supersedes("too_few_steps")
        .explanation(
            "The loss is 10,000 times its first value; or it jumped tenfold, to its first value "
            "or above, and has stayed there; or its last three values are not finite. In a loop "
            "with rollouts, steps of varying length or a loss for each optimizer, as in "
            "reinforcement learning and GANs, sound losses climb, so there it must reach a "
            "million.")
        .wrong(R"(
torch::optim::SGD optimizer(model->parameters(), /*lr=*/10.0);
loss.backward();
optimizer.step();)")
        .right(R"(
torch::optim::SGD optimizer(model->parameters(), /*lr=*/0.05);
loss.backward();
torch::nn::utils::clip_grad_norm_(model->parameters(), 1.0);
optimizer.step();)");
  }

 private:
  struct Departure {
    std::int64_t step;
    double from;
    bool is_sudden = false;
  };

  static double median_of_last(const LossCurve& curve, std::ptrdiff_t values) {
    return median_of(
        {curve.latest.end() - std::min(values, std::ssize(curve.latest)), curve.latest.end()});
  }

  /// A jump that it has stayed above. Only for a loss that should fall, and cannot pass zero.
  static std::optional<Departure> lasting_jump(const LossCurve& curve, double now) {
    const double first = curve.early.front();
    if (now < std::max(0.8 * first, 0.1)) return std::nullopt;
    for (const Jump& jump : curve.jumps) {
      if (!jump.back_at && jump.high_values >= 20 && now >= 10 * jump.ceiling)
        return Departure{jump.step, jump.level, jump.is_sudden()};
    }
    // In the first steps there is no baseline for a jump. A sound loss may climb too, but slowly.
    const auto is_high = [&](double value) { return value >= 10 * first; };
    if (curve.early.size() == LossCurve::early_values && is_high(now) && now >= 1 &&
        4 * std::ranges::count_if(curve.early, is_high) >= 3 * std::ssize(curve.early)) {
      const auto step = std::ranges::find_if(curve.early, is_high) - curve.early.begin();
      return Departure{curve.first_step + step, first};
    }
    return std::nullopt;
  }

  /// Growth that no sound loss has.
  static std::optional<Departure> blow_up(const LossCurve& curve, double now, bool should_fall) {
    // Another loss may begin near zero by chance, so several values give its scale.
    const std::size_t values = should_fall ? 1 : std::min<std::size_t>(curve.early.size(), 10);
    double scale = 0;
    for (const double value : std::span(curve.early).first(values))
      scale = std::max(scale, std::abs(value));
    if (std::abs(now) < std::max(1e4 * scale, should_fall ? 100 : 1e6)) return std::nullopt;
    for (const Jump& jump : curve.jumps) {
      if (!jump.back_at) return Departure{jump.step, jump.level, jump.is_sudden()};
    }
    return Departure{curve.last_tame_step + 1, curve.early.front()};
  }

  std::optional<Fault> judge_curve(const std::string& loss, const LossCurve& curve,
                                   bool has_fixed_objective) const override {
    // A loop may skip a step whose loss is not finite.
    const bool is_lost = curve.non_finite_values >= 3;
    std::optional<Departure> departure;
    double now = 0;
    if (!curve.latest.empty()) {
      const bool should_fall = has_fixed_objective && !curve.has_been_negative;
      now = curve.non_finite_since ? curve.latest.back() : median_of_last(curve, 5);
      departure = blow_up(curve, now, should_fall || curve.non_finite_since);
      if (!departure && should_fall)
        departure = lasting_jump(curve, now = median_of_last(curve, 20));
    }
    if (!departure && !is_lost) return std::nullopt;

    const std::string lost_since = with_commas(curve.non_finite_since.value_or(0));
    if (!departure) {
      return Fault{{fmt::format("{} has not been finite since step {}", loss, lost_since),
                    "The `nan` hook names the operator that made the first NaN."},
                   {{"step", curve.non_finite_since.value_or(0)}}};
    }
    return Fault{
        {fmt::format(
             "{} diverged from step {}: it went from {:.3g} to {:.3g}{}", loss,
             with_commas(departure->step), departure->from, now,
             curve.non_finite_since ? ", and has not been finite since step " + lost_since : ""),
         now < 0
             ? "A loss that falls without bound has the wrong sign or input, as when nll_loss is "
               "given logits."
         : departure->is_sudden
             ? "Lower the learning rate, warm it up, or clip the gradients. If only that step's "
               "batch was at fault, resume from a checkpoint before it."
             : "Lower the learning rate, warm it up, or clip the gradients."},
        {{"step", departure->step}, {"before", departure->from}, {"after", now}}};
  }
};

}  // namespace looptap::checks
