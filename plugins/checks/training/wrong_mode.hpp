#pragma once

#include "checks/shared/anatomy_rule.hpp"

namespace looptap::checks {

struct WrongMode : AnatomyRule {
  static void describe(Spec<WrongMode>& spec) {
    spec.summary("A model trains in eval mode, or is evaluated in training mode.");
    spec.rule("wrong_mode", Severity::warning)
        .needs("forward_passes", "anatomy")
        .explanation(
            "Either the whole model is in eval mode in all its training passes, so that its "
            "dropout "
            "or batch norm is off; or a pass that trains nothing, and whose output is compared "
            "with targets, runs dropout or changes a batch norm's statistics. If that output is "
            "not seen to be compared, it is a note. So is a model that is in eval mode from the "
            "start, if it has only trained batch norms, or plays rollouts.")
        .wrong(R"(
model->eval();
evaluate(model);
train_epoch(model);)")
        .right(R"(
model->eval();
evaluate(model);
model->train();
train_epoch(model);)");
  }

  void judge() override {
    const std::vector<ForwardPasses> passes = forward_passes();
    std::map<std::string, std::vector<const ForwardPasses*>> by_model;
    for (const ForwardPasses& each : passes) {
      if (!each.mode.empty()) by_model[each.model].push_back(&each);
    }
    // The models of a search share their loop.
    bool has_said_training = false;
    bool has_said_evaluation = false;
    for (const auto& [model, all] : by_model) {
      has_said_training = has_said_training || find_training(all);
      has_said_evaluation = has_said_evaluation || find_evaluation(all);
    }
  }

 private:
  using Passes = std::vector<const ForwardPasses*>;

  static std::string who(const ForwardPasses& passes) {
    return passes.model.empty() ? "the model" : "`" + passes.model + "`";
  }
  static const ModalCalls* find(const ForwardPasses& passes, const char* kind, bool is_active) {
    const auto found = std::ranges::find_if(passes.modal, [&](const ModalCalls& each) {
      // A layer whose own mode is not its model's was set so on purpose.
      return each.kind == kind && each.is_active == is_active &&
             (each.module_mode.empty() || each.module_mode == passes.mode);
    });
    return found != passes.modal.end() ? &*found : nullptr;
  }

  bool find_training(const Passes& all) const {
    // A loop may also run its model in eval mode for gradients, as a critic or for an attack.
    const ForwardPasses* first = nullptr;
    bool has_trained_otherwise = false;
    std::set<std::int64_t> steps;
    for (const ForwardPasses* each : all) {
      if (each->use != "trained") continue;
      if (each->mode == "training") {
        has_trained_otherwise = true;
        first = nullptr;
        steps.clear();
      } else if (!trains_in_training_mode(all, each->at_step)) {
        if (first == nullptr) first = each;
        steps.insert(each->at_step);
      }
    }
    if (steps.size() < 2 || !first->is_updated) return false;
    const ModalCalls* dropout = find(*first, "dropout", false);
    const ModalCalls* norm = find(*first, "batch_norm", false);
    if (dropout == nullptr && norm == nullptr) return false;
    // A policy must act in its update as it did in its rollouts.
    const bool has_rollouts = std::ranges::any_of(all, [](const ForwardPasses* each) {
      return !each->has_graph && each->is_updated &&
             (each->use == "feeds_training" || (each->calls >= 8 && each->use != "scored"));
    });
    // L-BFGS needs the same loss from each call of its closure.
    const bool searches_line = std::ranges::count(updates(), "LBFGS", &Update::type) > 0;
    const bool may_be_frozen =
        !has_trained_otherwise &&
        (has_rollouts || searches_line || (dropout == nullptr && !norm->has_initial_statistics));
    report(
        {.text = fmt::format(
             "{} trains in eval mode from {}, with {} switched off{}", who(*first),
             has_trained_otherwise ? "step " + with_commas(first->at_step) + " on" : "the start",
             dropout == nullptr ? "BatchNorm"
             : norm == nullptr  ? "Dropout"
                                : "Dropout and BatchNorm",
             at(first->line)),
         .advice = fmt::format("Call train() on it {}. To freeze only its batch norms, then "
                               "call eval() on those.",
                               has_trained_otherwise ? "after each evaluation" : "before the loop"),
         .severity = may_be_frozen ? Severity::note : Severity::warning,
         .variety = "training"},
        {{"step", first->at_step}, {"line", first->line}});
    return true;
  }

  static bool trains_in_training_mode(const Passes& all, std::int64_t step) {
    return std::ranges::any_of(all, [&](const ForwardPasses* each) {
      return each->at_step == step && each->use == "trained" && each->mode == "training";
    });
  }

  static bool is_evaluation(const ForwardPasses& passes, const Passes& all) {
    if (passes.use != "scored") return false;
    if (passes.inputs.empty()) return true;
    const LayerInput& input = passes.inputs.front();
    const auto is_same = [&](const LayerInput& other) {
      return other.parameter == input.parameter && other.values.digest == input.values.digest;
    };
    // Monte Carlo dropout passes one batch many times.
    if (passes.calls > 2 && std::ranges::count_if(passes.inputs, is_same) > 1) return false;
    // A second look at a training batch is no evaluation, unless that batch is all the data.
    std::array<bool, 2> has_trained_on{};  // another batch, and this one
    for (const ForwardPasses* each : all) {
      if (each->use == "trained" && !each->inputs.empty())
        has_trained_on.at(std::ranges::any_of(each->inputs, is_same) ? 1 : 0) = true;
    }
    return !has_trained_on[0] || !has_trained_on[1];
  }

  bool find_evaluation(const Passes& all) const {
    if (std::ranges::none_of(all, [](auto* it) { return it->is_updated; })) return false;
    const ForwardPasses* found = nullptr;
    bool is_scored = false;
    for (const ForwardPasses* each : all) {
      if (find(*each, "dropout", true) == nullptr && find(*each, "batch_norm", true) == nullptr)
        continue;
      const bool is_unscored =
          each->use == "none" && !each->has_graph && each->at_step > 0 && each->mode == "training";
      if (is_evaluation(*each, all) ? !std::exchange(is_scored, true)
                                    : (is_unscored || each->use == "scored") && found == nullptr)
        found = each;
    }
    if (found != nullptr) report_evaluation(found, is_scored);
    return found != nullptr;
  }

  void report_evaluation(const ForwardPasses* found, bool is_scored) const {
    const ModalCalls* dropout = find(*found, "dropout", true);
    const ModalCalls* norm = find(*found, "batch_norm", true);
    // In eval mode, only a function that is not told the mode stays active.
    const bool is_functional = found->mode == "eval";
    const std::string& line =
        is_functional ? (dropout != nullptr ? dropout : norm)->line : found->line;
    report(
        {.text = fmt::format("{} at step {} {}{}",
                             is_scored          ? "an evaluation"
                             : found->has_graph ? "a pass that trains nothing"
                                                : "a pass without gradients",
                             with_commas(found->at_step),
                             dropout == nullptr ? "changed BatchNorm's statistics"
                             : norm == nullptr  ? "ran Dropout"
                                                : "ran Dropout and changed BatchNorm's statistics",
                             at(line)),
         .advice =
             is_functional
                 ? "The model is in eval mode, but this function is not told so. Pass it " +
                       spelt("is_training().", "training=self.training.")
                 : fmt::format("{} in training mode. {}all eval() before it, and train() after it.",
                               found->model.empty() ? "The model is" : who(*found) + " is",
                               is_scored ? "C" : "If the pass is an evaluation, c"),
         .severity = is_scored ? Severity::warning : Severity::note,
         .variety = "evaluation"},
        {{"step", found->at_step}, {"line", line}});
  }
};

}  // namespace looptap::checks
