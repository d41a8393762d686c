#pragma once

#include "checks/shared/gradient_rule.hpp"

namespace looptap::checks {

struct DeadUnits : GradientRule {
  double share = 0.9;

  static void describe(Spec<DeadUnits>& spec) {
    spec.summary("Most of a layer's units give 0 for every input.");
    spec.option("share", &DeadUnits::share, "The share of dead units from which it is a warning.")
        .min(0.5)
        .max(1);
    spec.rule("dead_units", Severity::warning)
        .needs("health", "health")
        .causes("not_learning")
        .causes_nearby("loss_spike")
        .supersedes("gradient_size/vanishing")
        .supersedes("no_gradient/zero")
        .explanation(
            "Half of a layer's units gave 0 for all inputs of the last 8 samples. That is a note,"
            " and from 90% a warning. Dead units show as zeros in the gradients of a layer and of"
            " the next, so a plain `torch::relu` is seen too, but not one behind a `LayerNorm`.")
        .wrong(R"(
torch::nn::init::constant_(hidden->bias, -5);
auto x = torch::relu(hidden->forward(input));)")
        .right(R"(
torch::nn::init::zeros_(hidden->bias);
auto x = torch::relu(hidden->forward(input));)");
  }

 private:
  void judge_parameters(ParameterList parameters) override {
    require_samples(parameters);
    if (const ParameterHealth* layer = wholly_dead_layer(parameters))
      return report_dead(*layer, layer->units,
                         std::max(layer->last_nonzero_step, layer->first_step));
    const ParameterHealth& worst = *std::ranges::max_element(parameters, {}, dead_share);
    if (dead_share(worst) >= 0.5) report_dead(worst, worst.dead_units, worst.dead_by_step);
  }

  static double dead_share(const ParameterHealth& layer) {
    return static_cast<double>(layer.dead_units) / std::max(static_cast<double>(layer.units), 1.0);
  }

  static bool has_zero_gradient(const ParameterHealth& parameter) {
    return parameter.is_sampled() && parameter.recent_size() == 0;
  }

  /// If a layer's bias has a gradient and its weight has none, then all its inputs are zero.
  static const ParameterHealth* wholly_dead_layer(ParameterList parameters) {
    const ParameterHealth* earlier_weight = nullptr;
    for (std::size_t i = 0; i + 1 < parameters.size(); ++i) {
      const ParameterHealth& weight = parameters[i];
      const ParameterHealth& bias = parameters[i + 1];
      if (!weight.is_weight()) continue;
      if (has_zero_gradient(weight) && bias.module() == weight.module() && bias.recent_size() > 0 &&
          earlier_weight != nullptr && has_zero_gradient(*earlier_weight))
        return earlier_weight;
      earlier_weight = &weight;
    }
    return nullptr;
  }

  void report_dead(const ParameterHealth& layer, std::int64_t dead, std::int64_t step) const {
    const bool is_grave = static_cast<double>(dead) >= share * static_cast<double>(layer.units);
    report_on_gradients(
        {fmt::format(
             "{} {} units {}of {} are dead: since about step {} they have given 0 for every "
             "input that was checked",
             dead < layer.units ? with_commas(dead) + " of the" : "all", with_commas(layer.units),
             layer.is_shard ? "in one rank's part " : "", names_in_words({layer.module()}),
             with_commas(step)),
         "A ReLU whose inputs are all negative passes no gradient, and so stays dead. Lower the "
         "learning rate, centre the inputs, look at the first biases, or use a leaky ReLU.",
         is_grave ? Severity::warning : Severity::note},
        {{"step", step}, {"module", layer.module()}, {"dead", dead}, {"units", layer.units}});
  }
};

}  // namespace looptap::checks
