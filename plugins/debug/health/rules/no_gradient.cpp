// Parameters that an optimizer holds, and that cannot learn.
#include "debug/health/rules/rules.hpp"
#include "support/numbers/numbers.hpp"

namespace looptap::plugins {
namespace {

Finding starved(const std::vector<const ParameterHealth*>& parameters, const std::string& text,
                const char* advice) {
  std::vector<std::string> names(parameters.size());
  std::ranges::transform(parameters, names.begin(), &ParameterHealth::name);
  return {Severity::warning,
          "no_gradient",
          text,
          advice,
          {{"step", parameters.front()->first_step},
           {"module", parameters.front()->module()},
           {"parameters", names}}};
}

/// A module stands for its parameters only if none of them gets a gradient.
std::vector<std::string> names_of(const std::vector<const ParameterHealth*>& missing,
                                  ParameterList all) {
  std::vector<std::string> names;
  for (const ParameterHealth* each : missing) {
    const bool is_whole = std::ranges::none_of(all, [&](const ParameterHealth& other) {
      return other.module() == each->module() && other.updates_with_gradient > 0;
    });
    std::string name = is_whole ? each->module() : each->name;
    if (names.empty() || names.back() != name) names.push_back(std::move(name));
  }
  return names;
}

}  // namespace

std::optional<Finding> no_gradient(ParameterList parameters) {
  constexpr std::int64_t fewest_updates = 10;
  std::vector<const ParameterHealth*> missing;
  for (const ParameterHealth& each : parameters) {
    if (!each.optimizer.empty() && each.updates >= fewest_updates &&
        each.updates_with_gradient == 0)
      missing.push_back(&each);
  }
  if (missing.empty()) return std::nullopt;
  const ParameterHealth& first = *missing.front();
  const bool is_all = std::ranges::none_of(parameters, [&](const ParameterHealth& each) {
    return each.optimizer == first.optimizer && each.updates_with_gradient > 0;
  });
  return starved(
      missing,
      fmt::format("{} got no gradient in any of {} updates, from step {} on",
                  names_in_words(names_of(missing, parameters)), with_commas(first.updates),
                  with_commas(first.first_step)),
      is_all
          ? "That is all that this optimizer holds. Look for a zero_grad() between backward() and "
            "step(), or for an optimizer that was made from another copy of the model."
          : "Look for a detach(), a no-grad block or a result that the loss does not use. To "
            "freeze "
            "a layer on purpose, call requires_grad_(false) on its parameters.");
}

std::optional<Finding> zero_gradient(ParameterList parameters) {
  // A bias before a normalisation has a zero gradient by design, so only weights count.
  std::vector<const ParameterHealth*> zero;
  for (const ParameterHealth& each : parameters) {
    if (!each.optimizer.empty() && each.is_weight() && each.is_sampled() &&
        each.last_nonzero_step < 0)
      zero.push_back(&each);
  }
  if (zero.empty()) return std::nullopt;
  return starved(
      zero,
      fmt::format("the gradient of {} was exactly zero whenever it was checked, from step "
                  "{} to {}",
                  names_in_words(modules_of(zero)), with_commas(zero.front()->first_step),
                  with_commas(zero.front()->last_step)),
      "Look for an operator after it that has no slope, such as round, sign or a "
      "saturated clamp, for a factor of 0, or for weights that all began as 0.");
}

}  // namespace looptap::plugins
