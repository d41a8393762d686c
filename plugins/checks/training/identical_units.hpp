#pragma once

#include "checks/shared/anatomy_rule.hpp"

namespace looptap::checks {

struct IdenticalUnits : AnatomyRule {
  static void describe(Spec<IdenticalUnits>& spec) {
    spec.summary("A layer's units start equal, and stay equal.");
    spec.rule("identical_units", Severity::warning)
        .needs("parameters", "anatomy")
        .causes("not_learning")
        .supersedes("no_gradient/zero")
        .supersedes("dead_units")
        .supersedes("gradient_size")
        .explanation(
            "Equal units get equal gradients, so the layer does the work of one unit. Up to 16 "
            "units of a hidden layer had the same weights in every sample, over 16 steps or more. "
            "A last layer or an adapter that starts at zero is sound, since its units part at the "
            "first update.")
        .wrong(R"(
for (auto& parameter : model->parameters()) torch::nn::init::constant_(parameter, 0.1);)")
        .right(R"(
torch::nn::init::kaiming_uniform_(hidden->weight);)");
  }

  void judge() override {
    std::vector<std::string> names;
    const Parameter* first = nullptr;
    const std::vector<Parameter> all = parameters();
    for (const Parameter& each : all) {
      // The rows of tokens and classes that have not come up yet stay as they began.
      if (!each.has_equal_units || each.is_last || each.layer.empty() ||
          each.layer.starts_with("embedding") || each.last_step - each.first_step < 15 ||
          !(each.has_changed || (each.is_zero && has_never_had_gradient(each))))
        continue;
      if (first == nullptr) first = &each;
      names.push_back(each.name);
    }
    if (first == nullptr) return;
    const std::vector<std::string> modules = modules_of(names);
    report({fmt::format(
                "the units of {} began equal, and were still equal at step {}{}",
                modules.empty() ? "a " + layer_in_words(first->layer) : names_in_words(modules),
                with_commas(first->last_step), at(first->line)),
            "Equal units get equal gradients, so the layer does the work of one. Start its weights "
            "at random values, as the module does by itself."},
           {{"step", first->first_step}, {"line", first->line}, {"modules", modules}});
  }

 private:
  /// `health` looks at all of a gradient, of which a sample may have only the zeros.
  bool has_never_had_gradient(const Parameter& parameter) const {
    for (const json& rank : facts("health")) {
      for (const ParameterHealth each : rank.at("parameters")) {
        if (each.name == parameter.name) return each.is_sampled() && each.last_nonzero_step < 0;
      }
    }
    return false;
  }
};

}  // namespace looptap::checks
