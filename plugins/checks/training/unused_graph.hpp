#pragma once

#include "checks/shared/anatomy_rule.hpp"

namespace looptap::checks {

struct UnusedGraph : AnatomyRule {
  static void describe(Spec<UnusedGraph>& spec) {
    spec.summary("An evaluation or a rollout builds graphs that no backward pass uses.");
    spec.rule("unused_graph", Severity::warning)
        .needs("forward_passes", "anatomy")
        .supersedes("slow_step")
        .explanation(
            "Recording a graph takes time, and keeps the pass's activations for as long as its "
            "result lives. It is a warning if a step has 8 or more such passes, and four times as "
            "many as it trains on. For a shorter evaluation it is a note. A program that only runs "
            "a "
            "model gets the warning too.")
        .wrong(R"(
for (int move = 0; move < 4000; ++move) actions.push_back(policy->forward(state));)")
        .right(R"(
torch::NoGradGuard no_grad;
for (int move = 0; move < 4000; ++move) actions.push_back(policy->forward(state));)");
  }

  void judge() override {
    constexpr std::int64_t many = 8;
    if (run().is_inference) return judge_calls();
    const std::vector<ForwardPasses> passes = forward_passes();
    std::int64_t trained = 0;
    for (const ForwardPasses& each : passes) {
      if (each.use == "trained") trained = std::max(trained, each.calls);
    }
    const ForwardPasses* worst = nullptr;
    for (const ForwardPasses& each : passes) {
      if (!each.has_graph || each.use == "trained" || each.use == "unknown") continue;
      // An output that the loss does not use has no first layer of its own.
      const bool is_evaluation =
          each.mode == "eval" && each.use == "scored" && !each.inputs.empty();
      if ((is_evaluation || each.calls >= std::max(many, 4 * trained)) &&
          (worst == nullptr || each.calls > worst->calls))
        worst = &each;
    }
    if (worst == nullptr || run().steps == 0) return;
    report({fmt::format("{} at step {} {} that no backward pass uses{}",
                        worst->calls > 1 ? (worst->is_cut_short ? "at least " : "") +
                                               with_commas(worst->calls) + " forward passes"
                                         : "an evaluation",
                        with_commas(worst->at_step),
                        worst->calls > 1 ? "build graphs" : "builds a graph", at(worst->line)),
            "That costs time and memory. Run " + std::string(worst->calls > 1 ? "them" : "it") +
                " under " + spelt("a torch::NoGradGuard.", "torch.no_grad()."),
            worst->calls >= many ? Severity::warning : Severity::note},
           {{"step", worst->at_step}, {"line", worst->line}, {"passes", worst->calls}});
  }

 private:
  void judge_calls() const {
    const std::vector<ForwardPasses> passes = of_first_rank<ForwardPasses>("forward_passes");
    const auto found = std::ranges::find_if(passes, &ForwardPasses::has_graph);
    if (found == passes.end()) return;
    report({.text = "the model's calls build graphs, and the program makes no backward pass" +
                    at(found->line),
            .advice = "That costs time and memory. Run them under " +
                      spelt("a torch::NoGradGuard.", "torch.no_grad()."),
            .waits_for_end = true},
           {{"step", found->at_step}, {"line", found->line}});
  }
};

}  // namespace looptap::checks
