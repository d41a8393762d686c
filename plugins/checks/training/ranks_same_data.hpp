#pragma once

#include "checks/shared/ranks_rule.hpp"

namespace looptap::checks {

struct RanksSameData : RanksRule {
  static void describe(Spec<RanksSameData>& spec) {
    spec.summary("Data-parallel ranks train on the same batches.");
    spec.rule("ranks_same_data", Severity::warning)
        .needs("weights", "anatomy")
        .explanation(
            "Two ranks have equal weights, and in every step that was examined they had equal "
            "inputs, or equal losses. So the second adds nothing. Ranks that each hold a part of "
            "the weights need the same data, and are left alone.")
        .wrong(R"(
loader = DataLoader(dataset, batch_size=64, shuffle=True))")
        .right(R"(
loader = DataLoader(dataset, batch_size=64, sampler=DistributedSampler(dataset)))");
  }

 private:
  using BySteps = std::map<std::int64_t, std::vector<double>>;

  /// Whether the two are equal in each step that both have, and there are a few such.
  static bool are_alike(const BySteps& some, const BySteps& others) {
    int shared = 0;
    for (const auto& [step, values] : some) {
      const auto other = others.find(step);
      if (other != others.end() && other->second != values) return false;
      if (other != others.end()) ++shared;
    }
    return shared >= 3;
  }

  std::pair<std::map<std::int64_t, BySteps>, std::string> inputs_and_their_line() const {
    std::map<std::int64_t, BySteps> inputs;
    std::string line;
    for (const json& fact : facts("forward_passes")) {
      const auto passes = fact.get<ForwardPasses>();
      if (passes.use != "trained" && passes.use != "feeds_training") continue;
      for (const LayerInput& input : passes.inputs) {
        if (input.values.deviation == 0) continue;
        inputs[passes.rank][passes.at_step].push_back(static_cast<double>(input.values.digest));
        if (line.empty()) line = input.line;
      }
    }
    return {inputs, line};
  }

  bool judge_pairs(const std::vector<Pair>& pairs) override {
    if (pairs.back().first.digests != pairs.back().other.digests) return false;
    auto [inputs, line] = inputs_and_their_line();
    std::map<std::int64_t, BySteps> losses;
    for (const json& fact : facts("loss_graphs")) {
      const auto graph = fact.get<LossGraph>();
      if (graph.value != 0) losses[graph.rank][graph.at_step].push_back(graph.value);
      if (line.empty()) line = graph.line;
    }
    const std::int64_t first = pairs.front().first.rank;
    const std::int64_t other = pairs.front().other.rank;
    // A loss over samples that are gathered from all ranks is equal on all of them.
    const bool has_inputs = !inputs[first].empty() && !inputs[other].empty();
    const bool has_same_loss = are_alike(losses[first], losses[other]);
    if (has_inputs && !are_alike(inputs[first], inputs[other])) return false;
    if (!has_same_loss && (!has_inputs || !changes(inputs[first]))) return false;
    report({fmt::format("ranks {} and {} have the same {} in every step that was examined{}", first,
                        other,
                        !has_inputs     ? "loss"
                        : has_same_loss ? "batch and the same loss"
                                        : "batch",
                        at(line)),
            "So one of them adds nothing. Give each rank a part of the data, with a " +
                spelt("DistributedRandomSampler", "DistributedSampler") + " or a seed of its own."},
           {{"step", pairs.front().first.at_step}, {"line", line}, {"ranks", {first, other}}});
    return true;
  }

  /// A first layer may be given constants, such as positions, while the data goes unseen.
  static bool changes(const BySteps& inputs) {
    return inputs.begin()->second != inputs.rbegin()->second;
  }
};

}  // namespace looptap::checks
