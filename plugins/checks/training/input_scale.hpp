#pragma once

#include "checks/shared/anatomy_rule.hpp"

namespace looptap::checks {

struct InputScale : AnatomyRule {
  static void describe(Spec<InputScale>& spec) {
    spec.summary("A first layer gets raw values, or an evaluation's are on another scale.");
    spec.rule("input_scale", Severity::warning)
        .needs("forward_passes", "anatomy")
        .causes("not_learning")
        .causes("dead_units")
        .causes("diverged")
        .causes("gradient_size")
        .causes("loss_spike")
        .explanation(
            "The inputs of a first layer have a root mean square of 20 or more, and no "
            "normalisation follows it. That is a note, unless another rule finds that training "
            "has suffered. It is a warning if an evaluation's inputs are 8 times as large or as "
            "small as all the training's, lie 4 deviations away, or only one of the two is "
            "standardised.")
        .wrong(R"(
auto scores = model->forward(pixels.to(torch::kFloat));)")
        .right(R"(
auto scores = model->forward(pixels.to(torch::kFloat) / 255);)");
  }

  void judge() override {
    const std::vector<ForwardPasses> passes = forward_passes();
    std::map<std::int64_t, std::vector<const LayerInput*>> trained;  // by the layers' weights
    for (const ForwardPasses& each : passes) {
      for (const LayerInput& input : each.inputs) {
        if (each.use == "trained" && input.is_floating && input.values.count > 0)
          trained[input.parameter].push_back(&input);
      }
    }
    find_raw(trained);
    for (const ForwardPasses& each : passes) {
      if (each.use != "scored" && (each.use != "none" || each.mode != "eval")) continue;
      for (const LayerInput& input : each.inputs) {
        const auto usual = trained.find(input.parameter);
        if (usual != trained.end() && is_on_other_scale(input, usual->second, each.use == "scored"))
          return report_evaluation(each, input, *usual->second.back());
      }
    }
  }

 private:
  using Inputs = std::vector<const LayerInput*>;

  static std::string who(const LayerInput& input) {
    return input.module.empty() ? "the first " + layer_in_words(input.layer)
                                : "`" + input.module + "`";
  }
  static std::string in_words(const Values& values) {
    return fmt::format("from {:.3g} to {:.3g}, with a mean of {:.3g}", values.least,
                       values.greatest, values.mean);
  }

  void find_raw(const std::map<std::int64_t, Inputs>& trained) const {
    for (const auto& [weight, inputs] : trained) {
      const auto is_raw = [](const LayerInput* each) {
        return each->values.magnitude() >= 20 && !each->is_normalised;
      };
      if (!std::ranges::all_of(inputs, is_raw)) continue;
      const LayerInput& first = *inputs.front();
      return report({.text = fmt::format("{} gets inputs {}{}", who(first), in_words(first.values),
                                         at(first.line)),
                     .advice = "Usual weights and learning rates suit inputs of about 1. Subtract "
                               "their mean, and divide by their deviation.",
                     .severity = Severity::note,
                     .variety = "raw"},
                    {{"step", 0},
                     {"line", first.line},
                     {"mean", first.values.mean},
                     {"least", first.values.least},
                     {"greatest", first.values.greatest}});
    }
  }

  static bool is_standardised(const Values& values, const Values& raw) {
    return values.mean < values.deviation && values.least < 0 &&
           values.deviation >= 1.8 * raw.deviation;
  }

  static bool is_on_other_scale(const LayerInput& input, const Inputs& trained, bool is_scored) {
    constexpr std::int64_t fewest_samples = 8;
    const Values& now = input.values;
    if (input.shape.front() < fewest_samples || now.deviation == 0) return false;
    const bool is_wide = elements_of(input.shape) >= 16 * input.shape.front();
    return std::ranges::all_of(trained, [&](const LayerInput* each) {
      const Values& usual = each->values;
      const double ratio = now.magnitude() / usual.magnitude();
      // Images from 0 to 1, beside standardised ones.
      const bool is_one_standardised =
          is_wide && (now.least >= 0 ? is_standardised(usual, now)
                                     : usual.least >= 0 && is_standardised(now, usual));
      // An agent's episodes begin near 0.
      const bool is_smaller = ratio <= 1.0 / 8 && (is_scored || is_wide);
      return usual.deviation > 0 &&
             (is_one_standardised || ratio >= 8 || is_smaller ||
              std::abs(now.mean - usual.mean) >= 4 * std::max(now.deviation, usual.deviation));
    });
  }

  void report_evaluation(const ForwardPasses& passes, const LayerInput& input,
                         const LayerInput& usual) const {
    report({.text = fmt::format("in the evaluation at step {}, {} gets inputs {}{}",
                                with_commas(passes.at_step), who(input), in_words(input.values),
                                at(input.line)),
            .advice = fmt::format("In training they go {}. Scale both in the same way.",
                                  in_words(usual.values)),
            .variety = "evaluation"},
           {{"step", passes.at_step}, {"line", input.line}, {"mean", input.values.mean}});
  }
};

}  // namespace looptap::checks
