// Units that give zero for every input, as a ReLU does once its inputs are all negative.
#include "debug/health/rules/rules.hpp"
#include "support/numbers/numbers.hpp"

namespace looptap::plugins {
namespace {

bool has_zero_gradient(const ParameterHealth& parameter) {
  return parameter.is_sampled() && parameter.recent_size() == 0;
}

/// If a layer's bias has a gradient and its weight has none, then all its inputs are zero.
const ParameterHealth* wholly_dead_layer(ParameterList parameters) {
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

Finding describe_dead(const ParameterHealth& layer, std::int64_t dead, std::int64_t step) {
  const bool is_grave = static_cast<double>(dead) >= 0.9 * static_cast<double>(layer.units);
  return {
      is_grave ? Severity::warning : Severity::note,
      "dead_units",
      fmt::format("{} {} units of {} are dead: since about step {} they have given 0 for every "
                  "input that was checked",
                  dead < layer.units ? with_commas(dead) + " of the" : "all",
                  with_commas(layer.units), names_in_words({layer.module()}), with_commas(step)),
      "A ReLU whose inputs are all negative passes no gradient, and so stays dead. Lower the "
      "learning rate, centre the inputs, look at the first biases, or use a leaky ReLU.",
      {{"step", step}, {"module", layer.module()}, {"dead", dead}, {"units", layer.units}}};
}

}  // namespace

std::optional<Finding> dead_units(ParameterList parameters) {
  if (const ParameterHealth* layer = wholly_dead_layer(parameters))
    return describe_dead(*layer, layer->units,
                         std::max(layer->last_nonzero_step, layer->first_step));
  const auto share = [](const ParameterHealth& each) {
    return static_cast<double>(each.dead_units) / std::max(static_cast<double>(each.units), 1.0);
  };
  const auto worst = std::ranges::max_element(parameters, {}, share);
  if (worst == parameters.end() || share(*worst) < 0.5) return std::nullopt;
  return describe_dead(*worst, worst->dead_units, worst->dead_by_step);
}

}  // namespace looptap::plugins
