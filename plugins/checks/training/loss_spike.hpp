#pragma once

#include "checks/shared/loss_rule.hpp"

namespace looptap::checks {

struct LossSpike : LossRule {
  static void describe(Spec<LossSpike>& spec) {
    spec.summary("The loss jumped far above its recent values.");
    spec.rule("loss_spike", Severity::warning)
        .needs("losses")
        .causes_nearby("gradient_size/exploding")
        .explanation(
            "The loss left the range of the 50 values before it by 8 times that range. That is a "
            "warning at 10 times the highest value of the whole run, or at 50 times the highest "
            "of those 50 if jumps are not a habit of the loop, and else a note. In the first 20 "
            "steps it must reach 200 times the first value. In reinforcement learning and GANs it"
            " must be 100 times the highest value so far.")
        .wrong(R"(
auto loss = torch::mse_loss(model->forward(batch.data), batch.target);  // one file is not scaled)")
        .right(R"(
auto loss = torch::mse_loss(model->forward(normalised(batch.data)), batch.target);)");
  }

 private:
  /// A new task takes the loss back to about where it began, and it falls slowly.
  static bool looks_like_fresh_start(const Jump& jump) {
    return jump.peak <= 2 * jump.highest && jump.high_values > 5;
  }

  static bool is_grave(const Jump& jump, bool is_rare, bool has_fixed_objective) {
    if (!has_fixed_objective) return jump.peak >= std::max(100 * jump.highest, 10.0);
    if (jump.peak < 0.1) return false;
    if (jump.peak >= 10 * jump.highest) return true;
    // With small batches, a loss has a long tail of hard examples.
    const bool has_long_tail = jump.ceiling > 30 * std::abs(jump.level);
    return is_rare && !has_long_tail && jump.peak >= 50 * std::abs(jump.ceiling) &&
           !looks_like_fresh_start(jump);
  }

  /// In the first steps there is only the first value to go by, so the bar is high.
  static std::optional<Jump> early_jump(const LossCurve& curve) {
    if (curve.early.empty() || curve.has_been_negative) return std::nullopt;
    const double first = curve.early.front();
    const auto is_high = [&](double value) { return value >= std::max(200 * first, 10.0); };
    const auto high = std::ranges::find_if(curve.early, is_high);
    const std::int64_t step = curve.first_step + (high - curve.early.begin());
    if (high == curve.early.end() || (!curve.jumps.empty() && curve.jumps.front().step <= step))
      return std::nullopt;
    const auto peak = std::ranges::max_element(curve.early);
    return Jump{.step = step,
                .peak = *peak,
                .level = first,
                .ceiling = first,
                .highest = first,
                .high_values = std::ranges::count_if(curve.early, is_high),
                .before = high == curve.early.begin() ? first : high[-1],
                .first = *high,
                .peak_step = curve.first_step + (peak - curve.early.begin())};
  }

  static std::string in_words(const Jump& jump) {
    if (!jump.is_sudden()) {
      return fmt::format("rose from about {:.3g} before step {} to {:.3g} at step {}", jump.level,
                         with_commas(jump.step), jump.peak, with_commas(jump.peak_step));
    }
    const std::string text = fmt::format(
        "jumped{} at step {}, from {:.3g} to {:.3g}",
        jump.level > 0 ? fmt::format(" {} times", rounded(jump.first / jump.level)) : "",
        with_commas(jump.step), jump.level, jump.first);
    return jump.peak < 2 * jump.first ? text
                                      : fmt::format("{}, reached {:.3g} at step {}", text,
                                                    jump.peak, with_commas(jump.peak_step));
  }

  static std::string advice_on_spike(const Jump& jump) {
    if (jump.step < std::int64_t{LossCurve::early_values})
      return "So early a rise points to the learning rate. Lower it, or warm it up.";
    if (!jump.is_sudden())
      return "A climb points to the learning rate. Lower it, or clip the gradients.";
    if (jump.high_values <= 2)
      return "So short a jump points to that step's batch. Look at its inputs and labels.";
    return std::string(
               "Look at that step's batch and learning rate. If both are sound, clip the "
               "gradients or lower the rate.") +
           (looks_like_fresh_start(jump) ? " A new task at that step would look the same." : "");
  }

  std::optional<Fault> judge_curve(const std::string& loss, const LossCurve& curve,
                                   bool has_fixed_objective) const override {
    // Mild jumps that keep coming are the way of this loop: hard examples, or new rollouts.
    const bool is_rare = curve.jumps.size() <= 2;
    std::vector<Jump> jumps = curve.jumps;
    std::erase_if(jumps, [&](auto& jump) { return !is_grave(jump, is_rare, has_fixed_objective); });
    if (const std::optional<Jump> early = has_fixed_objective ? early_jump(curve) : std::nullopt)
      jumps.insert(jumps.begin(), *early);
    const Severity severity = jumps.empty() ? Severity::note : Severity::warning;
    if (jumps.empty() && is_rare && has_fixed_objective) jumps = curve.jumps;
    if (jumps.empty()) return std::nullopt;

    const Jump& jump = jumps.front();
    std::string text = loss + " " + in_words(jump);
    if (jump.back_at) text += ", and was back at step " + with_commas(*jump.back_at);
    if (jumps.size() > 1) text += "; it rose again at step " + with_commas(jumps[1].step);
    if (jumps.size() == 3) text += ", and once more";
    if (jumps.size() > 3) text += fmt::format(", and {} more times", jumps.size() - 2);
    std::vector<std::int64_t> steps(jumps.size());
    std::ranges::transform(jumps, steps.begin(), &Jump::step);
    return Fault{
        {text, advice_on_spike(jump), severity},
        {{"step", jump.step}, {"steps", steps}, {"before", jump.level}, {"peak", jump.peak}}};
  }
};

}  // namespace looptap::checks
