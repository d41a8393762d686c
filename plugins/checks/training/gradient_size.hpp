#pragma once

#include "checks/shared/gradient_rule.hpp"

namespace looptap::checks {

struct GradientSize : GradientRule {
  static void describe(Spec<GradientSize>& spec) {
    spec.summary("A gradient explodes or vanishes.");
    spec.rule("gradient_size", Severity::warning)
        .needs("health", "health")
        .causes("not_learning")
        .explanation(
            "A gradient has grown 10,000-fold, or is ten million times its weights; or a layer's "
            "is below 1e-7, and a millionth of another's. A size is a tensor's greatest "
            "magnitude. `health` samples often at first and then every 200 updates, so it can "
            "miss an explosion between two samples.")
        .wrong(R"(
for (int i = 0; i < 20; ++i) x = torch::sigmoid(layers[i]->forward(x));)")
        .right(R"(
for (int i = 0; i < 20; ++i) x = x + torch::relu(layers[i]->forward(x));)");
  }

 private:
  void judge_parameters(ParameterList parameters) override {
    find_explosion(parameters);
    find_vanishing(parameters);
    require_samples(parameters);
  }

  void find_explosion(ParameterList parameters) const {
    double at_first = 0;
    for (const ParameterHealth& each : parameters) at_first = std::max(at_first, each.first_size);
    const auto excess = [](const ParameterHealth& each) {
      return each.peak_size / std::max(each.size, 1.0);
    };
    const auto worst = std::ranges::max_element(parameters, {}, excess);
    if (worst == parameters.end()) return;
    const bool has_grown = worst->peak_size >= 1e4 * at_first && excess(*worst) >= 1e4;
    // A gradient that is read after the backward pass may still be multiplied by a loss scale.
    if (!has_grown && (excess(*worst) < 1e7 || worst->optimizer.empty())) return;
    report_on_gradients(
        {.text = fmt::format(
             "the gradient of {} exploded: it reached {:.2g} at step {}, against {}",
             names_in_words({worst->module()}), worst->peak_size, with_commas(worst->peak_step),
             has_grown ? fmt::format("{:.2g} at the start", worst->first_size)
                       : fmt::format("weights of up to {:.2g}", worst->size)),
         .advice = has_grown
                       ? "Clip the gradients with clip_grad_norm_, or lower the learning rate."
                       : "It was large from the start. Look at the scale of the inputs, the "
                         "targets and the "
                         "first weights, or add normalisation layers.",
         .variety = "exploding"},
        {{"direction", "exploding"},
         {"step", worst->peak_step},
         {"module", worst->module()},
         {"size", worst->peak_size}});
  }

  void find_vanishing(ParameterList parameters) const {
    // Adam makes up for a small gradient until it nears its epsilon of 1e-8.
    constexpr double faint_size = 1e-7;
    constexpr double faint_ratio = 1e-6;
    std::map<std::string, const ParameterHealth*> strongest;  // by optimizer
    for (const ParameterHealth& each : parameters) {
      const ParameterHealth*& known = strongest[each.optimizer];
      if (known == nullptr || each.recent_size() > known->recent_size()) known = &each;
    }
    std::vector<const ParameterHealth*> faint;
    for (const ParameterHealth& each : parameters) {
      const double size = each.recent_size();
      if (each.is_weight() && each.is_sampled() && size > 0 && size < faint_size &&
          size < faint_ratio * strongest[each.optimizer]->recent_size())
        faint.push_back(&each);
    }
    if (faint.empty()) return;
    const ParameterHealth& worst =
        **std::ranges::min_element(faint, {}, &ParameterHealth::recent_size);
    const ParameterHealth& other = *strongest[worst.optimizer];
    report_on_gradients(
        {.text =
             fmt::format("the gradient vanishes in {}: up to step {} it was at most {:.2g} in {}, "
                         "against {:.2g} in {}",
                         names_in_words(modules_of(faint)), with_commas(worst.last_step),
                         worst.recent_size(), names_in_words({worst.module()}), other.recent_size(),
                         names_in_words({other.module()})),
         .advice = "These layers hardly learn. Use ReLU or GELU in place of a sigmoid or tanh, add "
                   "residual connections or normalisation, or begin with larger weights.",
         .variety = "vanishing"},
        {{"direction", "vanishing"},
         {"step", worst.last_step},
         {"module", worst.module()},
         {"modules", modules_of(faint)},
         {"size", worst.recent_size()}});
  }
};

}  // namespace looptap::checks
