#pragma once

#include "checks/shared/loss_graph.hpp"

namespace looptap::checks {

struct LossInput : AnatomyRule {
  static void describe(Spec<LossInput>& spec) {
    spec.summary("A loss is given the wrong kind of value.");
    spec.rule("loss_input", Severity::warning)
        .needs("loss_graphs", "anatomy")
        .causes("diverged")
        .causes("not_learning")
        .supersedes("no_gradient/zero")
        .supersedes("gradient_size")
        .supersedes("loss_spike")
        .explanation(
            "A loss that applies a softmax or a sigmoid is given the output of one; a loss that "
            "takes log-probabilities is given probabilities or raw scores; or a softmax runs over "
            "the batch. The rule goes by the operators between the last layer and the loss, and by "
            "a few rows of their inputs, so it also knows a loss that is written by hand.")
        .wrong(R"(
auto scores = model->forward(input).softmax(1);
auto loss = torch::cross_entropy_loss(scores, labels);)")
        .right(R"(
auto scores = model->forward(input);
auto loss = torch::cross_entropy_loss(scores, labels);)");
  }

  void judge() override {
    std::set<std::string> said;
    for (const LossGraph& graph : loss_graphs()) {
      for (const GraphOperator& call : graph.operators) {
        if (call.is_layer || call.inputs.empty() || !call.inputs.front().has_gradient) continue;
        const std::optional<Fault> fault = fault_of(graph, call);
        if (!fault || !said.insert(fault->finding.variety + fault->call->line).second) continue;
        report(fault->finding, {{"step", graph.at_step},
                                {"line", fault->call->line},
                                {"operator", fault->call->name}});
      }
    }
  }

 private:
  struct Fault {
    Finding finding;
    const GraphOperator* call;
  };

  std::optional<Fault> fault_of(const LossGraph& graph, const GraphOperator& call) const {
    if (auto fault = softmax_twice(graph, call)) return fault;
    if (auto fault = sigmoid_twice(graph, call)) return fault;
    if (auto fault = single_class(graph, call)) return fault;
    if (auto fault = wrong_dimension(graph, call)) return fault;
    return no_logarithms(graph, call);
  }

  static std::string name_of(const GraphOperator& call) {
    if (call.name == "cross_entropy_loss") return "cross_entropy";
    return is_nll(call.name) ? "nll_loss" : call.name;
  }
  /// " in `3 (Softmax)` (model.cpp:12)", with as much of that as is known.
  static std::string place_of(const GraphOperator& call) {
    return (call.module.empty() ? "" : " in `" + call.module + "`") + at(call.line);
  }
  static bool keeps_kind(const GraphOperator& call) {
    return only_reshapes(call) || only_rescales(call) ||
           is_one_of(call.name,
                     {"select", "slice", "index", "t", "transpose", "permute", "dropout"});
  }
  static bool are_probabilities(const Values& values) {
    return values.count > 1 && values.least >= 0 && values.deviation > 0 &&
           std::abs(values.row_sum - 1) < 0.01;
  }

  static std::optional<Fault> softmax_twice(const LossGraph& graph, const GraphOperator& call) {
    if (call.name != "cross_entropy_loss" && !is_softmax(call.name)) return std::nullopt;
    const GraphOperator* maker = maker_of(graph, call.inputs.front(), keeps_kind);
    const bool takes_logarithm = call.name != "softmax" && !call.name.ends_with("logsumexp");
    const std::string given = maker != nullptr && takes_logarithm ? maker->name : "";
    if (given == "sigmoid" && call.name == "cross_entropy_loss" && !is_rescaled(graph, call)) {
      return Fault{{.text = "the loss applies softmax to the output of a sigmoid" + at(call.line),
                    .advice = "cross_entropy takes raw scores, and cannot fall far on values "
                              "between 0 and 1. Pass it the scores from before the sigmoid" +
                              place_of(*maker) + ".",
                    .variety = "sigmoid_before_softmax"},
                   &call};
    }
    if (given != "softmax" && !are_probabilities(call.inputs.front().values)) return std::nullopt;
    return Fault{
        {.text = "the loss applies softmax twice" + at(call.line),
         .advice = fmt::format(
             "{} is given {}, and applies a softmax of its own. {}", name_of(call),
             given == "softmax" ? "the output of softmax" + place_of(*maker)
                                : "probabilities, whose rows sum to 1",
             call.name == "logsumexp"
                 ? "Pass it raw scores; or if this is Categorical(logits=...), write probs=."
                 : "Pass it the raw scores that the probabilities were made of."),
         .variety = "softmax_twice"},
        &call};
  }

  /// A factor may stretch a sigmoid's output to a useful range, as a cap on the scores does.
  static bool is_rescaled(const LossGraph& graph, const GraphOperator& call) {
    const auto moves = [](const GraphOperator& it) {
      return keeps_kind(it) && (!only_rescales(it) || it.name == "neg");
    };
    const GraphOperator* maker = maker_of(graph, call.inputs.front(), moves);
    return maker == nullptr || only_rescales(*maker);
  }

  static std::optional<Fault> sigmoid_twice(const LossGraph& graph, const GraphOperator& call) {
    if (!is_one_of(call.name, {"binary_cross_entropy_with_logits", "log_sigmoid", "sigmoid"}))
      return std::nullopt;
    const GraphOperator* maker = maker_of(graph, call.inputs.front(), keeps_kind);
    if (maker == nullptr || !is_one_of(maker->name, {"sigmoid", "sigmoid_", "softmax"}) ||
        is_rescaled(graph, call))
      return std::nullopt;
    const bool is_sigmoid = maker->name != "softmax";
    return Fault{{.text = (is_sigmoid ? "the loss applies sigmoid twice"
                                      : "the loss applies sigmoid to the output of a softmax") +
                          at(call.line),
                  .advice = fmt::format("{} is given the output of {}{}, and applies its own "
                                        "sigmoid. Pass it the scores from before the {}.",
                                        call.name, maker->name, place_of(*maker),
                                        is_sigmoid ? "first one" : "softmax"),
                  .variety = "sigmoid_twice"},
                 &call};
  }

  static std::optional<Fault> single_class(const LossGraph& graph, const GraphOperator& call) {
    const Shape& shape = call.inputs.front().shape;
    const GraphOperator* layer = maker_of(graph, call.inputs.front());
    if ((call.name != "cross_entropy_loss" && !call.name.ends_with("softmax")) ||
        shape.size() != 2 || shape[0] == 1 || shape[1] != 1 || call.number("dim", 1) == 0 ||
        layer == nullptr || !layer->is_layer)
      return std::nullopt;
    return Fault{{.text = name_of(call) + " runs over a single output, and so gives a constant" +
                          at(call.line),
                  .advice = "For two classes, give the last layer two outputs, or keep one and use "
                            "binary_cross_entropy_with_logits.",
                  .variety = "single_class"},
                 &call};
  }

  /// `call` is the loss, or the operator that picks each label's probability.
  static std::optional<Fault> wrong_dimension(const LossGraph& graph, const GraphOperator& call) {
    const bool is_library = is_nll(call.name) || call.name == "kl_div";
    if (!is_library && !is_one_of(call.name, {"gather", "index", "mul"})) return std::nullopt;
    for (const GraphInput& input : call.inputs) {
      const GraphOperator* softmax = maker_of(graph, input, [](const GraphOperator& it) {
        return only_reshapes(it) || only_rescales(it) || it.name == "log";
      });
      if (softmax == nullptr || !softmax->name.ends_with("softmax") || softmax->shape.size() < 2)
        continue;
      const Shape& shape = softmax->shape;
      const auto rank = std::ssize(shape);
      const std::int64_t dimension = (std::lround(softmax->number("dim", -1)) + rank) % rank;
      const GraphOperator* layer = maker_of(graph, softmax->inputs.front(), only_rescales);
      // A contrastive loss has a square of scores, and normalises it both ways.
      const bool is_over_batch = rank == 2 && dimension == 0 && shape[0] != shape[1] &&
                                 shape[1] > 1 && layer != nullptr && layer->is_layer &&
                                 (is_library || picks_labels(graph, call));
      const bool is_over_other = is_nll(call.name) && rank > 2 && input.shape.size() > 1 &&
                                 shape.at(dimension) != input.shape[1];
      if (!is_over_batch && !is_over_other) continue;
      return Fault{
          {.text =
               fmt::format("{} runs over {}, and not over the classes{}", softmax->name,
                           dimension == 0 ? "the batch" : fmt::format("dimension {}", dimension),
                           at(softmax->line)),
           .advice = fmt::format("Its input has the shape {}, and its dim is {}. Give it the "
                                 "dimension of the classes.",
                                 shape_in_words(shape), dimension),
           .variety = "wrong_dimension"},
          softmax};
    }
    return std::nullopt;
  }

  static bool picks_labels(const LossGraph& graph, const GraphOperator& call) {
    return std::ranges::count(classifications_in(graph), &call, &Classification::call) > 0;
  }

  std::optional<Fault> no_logarithms(const LossGraph& graph, const GraphOperator& call) const {
    const GraphInput& input = call.inputs.front();
    if ((!is_nll(call.name) && !is_one_of(call.name, {"kl_div", "ctc_loss"})) ||
        input.values.greatest < 0.01)
      return std::nullopt;
    // nll_loss only picks values. It may pick an action's, or a part of a cross-entropy.
    const bool has_other_use =
        input.from >= 0 && users_of(graph, graph.operators.at(input.from)).size() > 1;
    if (is_nll(call.name) && (has_other_use || !is_term(graph, call))) return std::nullopt;
    const bool is_softmaxed = are_probabilities(input.values);
    // One less the label's probability is a loss of its own.
    const auto adds_one = [](const GraphOperator* user) {
      return user->name == "add" && user->number("other", 0) == 1;
    };
    if (is_softmaxed && std::ranges::any_of(users_of(graph, call), adds_one)) return std::nullopt;
    return Fault{
        {.text = fmt::format("{} is given {}, and takes log-probabilities{}", name_of(call),
                             is_softmaxed ? "probabilities" : "raw scores", at(call.line)),
         .advice = fmt::format(
             "Its input reaches {:.2g}, and a log-probability is never above 0. {}",
             input.values.greatest,
             is_softmaxed ? "Use log_softmax in place of softmax." : "Apply log_softmax first."),
         .variety = "no_logarithms"},
        &call};
  }
};

}  // namespace looptap::checks
