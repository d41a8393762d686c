#pragma once

#include "checks/shared/gradient_rule.hpp"

namespace looptap::checks {

struct NoGradient : GradientRule {
  std::int64_t updates = 10;

  static void describe(Spec<NoGradient>& spec) {
    spec.summary("A parameter that an optimizer holds gets no gradient.");
    spec.option("updates", &NoGradient::updates,
                "The fewest updates without a gradient that are reported.")
        .min(1);
    spec.rule("no_gradient", Severity::warning)
        .needs("health", "health")
        .causes("not_learning")
        .explanation(
            "A parameter that is not frozen had no gradient in any of its optimizer's updates, or"
            " a weight's gradient was exactly zero in every sample. Either way it cannot learn. "
            "The rule needs one of LibTorch's optimizers, and `infer` left on.")
        .wrong(R"(
auto features = encoder->forward(input).detach();
auto loss = criterion(head->forward(features), target);)")
        .right(R"(
auto features = encoder->forward(input);
auto loss = criterion(head->forward(features), target);)");
  }

 private:
  using Found = std::vector<const ParameterHealth*>;

  void judge_parameters(ParameterList parameters) override {
    Found missing;
    Found zero;
    bool is_seen = false;
    for (const ParameterHealth& each : parameters) {
      if (each.optimizer.empty()) continue;
      is_seen = is_seen || each.updates >= updates;
      if (each.updates >= updates && each.updates_with_gradient == 0) missing.push_back(&each);
      // A bias before a normalisation has a zero gradient by design, so only weights count.
      if (each.is_weight() && each.is_sampled() && each.last_nonzero_step < 0)
        zero.push_back(&each);
    }
    if (!missing.empty()) report_missing(missing, parameters);
    if (!zero.empty()) report_zero(zero);
    if (!is_seen) not_seen(fmt::format("no optimizer of LibTorch's has made {} updates", updates));
  }

  void report_missing(const Found& missing, ParameterList parameters) const {
    const ParameterHealth& first = *missing.front();
    const bool is_all = std::ranges::none_of(parameters, [&](const ParameterHealth& each) {
      return each.optimizer == first.optimizer && each.updates_with_gradient > 0;
    });
    // A tensor that is in no model is named after its optimizer.
    const bool are_strays = std::ranges::all_of(missing, [](const ParameterHealth* each) {
      return each->name.starts_with(each->optimizer + ".");
    });
    report_on_gradients(
        {.text = fmt::format(
             "{} got no gradient in any of {} updates{}, from step {} on",
             names_in_words(names_of(missing, parameters)), with_commas(first.updates),
             first.first_step + first.updates + 1 < run().steps ? " that were checked" : "",
             with_commas(first.first_step)),
         .advice =
             is_all
                 ? "That is all that this optimizer holds. Look for a zero_grad() between "
                   "backward() and step(), or for an optimizer that was made from another copy "
                   "of the model."
                 : "Look for a detach(), a no-grad block or a result that the loss does not use. "
                   "To freeze a layer on purpose, call requires_grad_(false) on its parameters.",
         .variety = is_all       ? "all"
                    : are_strays ? "strays"
                                 : ""},
        evidence_on(missing));
  }

  void report_zero(const Found& zero) const {
    report_on_gradients(
        {.text =
             fmt::format("the gradient of {} was exactly zero whenever it was checked, from step "
                         "{} to {}",
                         names_in_words(modules_of(zero)), with_commas(zero.front()->first_step),
                         with_commas(zero.front()->last_step)),
         .advice = "Look for an operator after it that has no slope, such as round, sign or a "
                   "saturated clamp, for a factor of 0, or for weights that all began as 0.",
         .variety = "zero"},
        evidence_on(zero));
  }

  static json evidence_on(const Found& parameters) {
    std::vector<std::string> names(parameters.size());
    std::ranges::transform(parameters, names.begin(), &ParameterHealth::name);
    return {{"step", parameters.front()->first_step},
            {"module", parameters.front()->module()},
            {"parameters", names}};
  }

  /// A module stands for its parameters only if none of them gets a gradient.
  static std::vector<std::string> names_of(const Found& missing, ParameterList all) {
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
};

}  // namespace looptap::checks
