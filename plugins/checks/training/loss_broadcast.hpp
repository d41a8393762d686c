#pragma once

#include "checks/shared/loss_graph.hpp"

namespace looptap::checks {

struct LossBroadcast : AnatomyRule {
  static void describe(Spec<LossBroadcast>& spec) {
    spec.summary("A loss pairs each prediction with every target, since their shapes broadcast.");
    spec.rule("loss_broadcast", Severity::warning)
        .needs("loss_graphs", "anatomy")
        .causes("not_learning")
        .explanation(
            "Two tensors have the same sizes but for a dimension of 1, as [64, 1] and [64] have, "
            "and the loss averages all 64 x 64 pairs of them. The model then learns only the mean "
            "of its targets. A loss that masks, sorts or otherwise tells its pairs apart is taken "
            "to be pairwise on purpose.")
        .wrong(R"(
auto loss = (model->forward(input) - targets).square().mean();  // [64, 1] and [64])")
        .right(R"(
auto loss = (model->forward(input).squeeze(1) - targets).square().mean();)");
  }

  void judge() override {
    std::set<std::string> said;
    for (const LossGraph& graph : loss_graphs()) {
      const GraphOperator* slip = slip_in(graph);
      if (slip == nullptr || !said.insert(slip->line).second) continue;
      const Shape& one = slip->inputs[0].shape;
      const Shape& other = slip->inputs[1].shape;
      report(
          {fmt::format("the loss broadcasts {} against {} to {}{}", shape_in_words(one),
                       shape_in_words(other),
                       shape_in_words(slip->shape.empty() ? spread(one, other) : slip->shape),
                       at(slip->line)),
           "So it pairs each sample with every other. Give the two the same shape, with "
           "squeeze() or unsqueeze()."},
          {{"step", graph.at_step}, {"line", slip->line}, {"shapes", json::array({one, other})}});
    }
  }

 private:
  static Shape spread(Shape one, Shape other) {
    if (one.size() < other.size()) std::swap(one, other);
    std::transform(other.rbegin(), other.rend(), one.rbegin(), one.rbegin(),
                   [](std::int64_t a, std::int64_t b) { return std::max(a, b); });
    return one;
  }

  static bool spreads(const GraphOperator& call) {
    const bool is_elementwise =
        is_one_of(call.name, {"add", "sub", "rsub", "mul", "div", "broadcast_tensors", "mse_loss",
                              "l1_loss", "smooth_l1_loss", "huber_loss", "kl_div"});
    if (!is_elementwise || call.inputs.size() < 2) return false;
    Shape one = call.inputs[0].shape;
    Shape other = call.inputs[1].shape;
    if (elements_of(spread(one, other)) == elements_of(one)) return false;
    std::erase(one, 1);
    std::erase(other, 1);
    return one == other;
  }

  /// Whether the program has asked for pairs, and has not slipped into them.
  static bool is_deliberate(const LossGraph& graph, const GraphOperator& call) {
    const GraphInput& one = call.inputs[0];
    const GraphInput& other = call.inputs[1];
    if (one.shape.size() == other.shape.size()) return true;
    if (is_loss(call.name) || call.name == "broadcast_tensors") return false;
    const GraphInput& longer = one.shape.size() > other.shape.size() ? one : other;
    if (longer.from >= 0 && graph.operators.at(longer.from).name == "unsqueeze") return true;
    // Two outputs are compared for a ranking. The mean of all their products would mean nothing.
    return one.has_gradient && other.has_gradient && call.name != "mul";
  }

  /// Whether all that follows treats every pair alike.
  static bool is_only_averaged(const LossGraph& graph, const GraphOperator& call,
                               std::int64_t pairs) {
    if (elements_of(call.shape) < pairs) return is_mean_or_sum(call) || is_loss(call.name);
    return std::ranges::all_of(users_of(graph, call), [&](const GraphOperator* user) {
      const bool has_mask = std::ranges::any_of(user->inputs, [&](const GraphInput& each) {
        return !each.has_gradient && elements_of(each.shape) == pairs;
      });
      const bool is_elementwise =
          is_mean_or_sum(*user) || is_loss(user->name) || only_reshapes(*user) ||
          is_one_of(user->name,
                    {"add", "sub", "rsub", "mul", "div", "neg", "pow", "square", "abs", "sqrt",
                     "clamp", "min", "max", "minimum", "maximum", "where", "exp"});
      const bool may_have_mask = is_loss(user->name) || user->name == "where";
      return is_elementwise && (!has_mask || may_have_mask) &&
             is_only_averaged(graph, *user, pairs);
    });
  }

  static const GraphOperator* slip_in(const LossGraph& graph) {
    const GraphOperator* slip = nullptr;
    for (const GraphOperator& call : graph.operators) {
      if (call.is_layer || !spreads(call)) continue;
      // A distance between two sets has such a term for each of them too.
      if (is_deliberate(graph, call) && !is_loss(call.name)) return nullptr;
      const std::int64_t pairs = elements_of(spread(call.inputs[0].shape, call.inputs[1].shape));
      if (!is_deliberate(graph, call) && is_only_averaged(graph, call, pairs)) slip = &call;
    }
    return slip;
  }
};

}  // namespace looptap::checks
