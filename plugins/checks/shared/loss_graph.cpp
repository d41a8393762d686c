#include "checks/shared/loss_graph.hpp"

namespace looptap::checks {

bool only_reshapes(const GraphOperator& call) {
  return is_one_of(call.name, {"view", "reshape", "flatten", "squeeze", "unsqueeze", "contiguous",
                               "to", "clone", "view_as", "reshape_as", "type_as", "ravel"});
}

bool is_mean_or_sum(const GraphOperator& call) { return is_one_of(call.name, {"mean", "sum"}); }

bool only_rescales(const GraphOperator& call) {
  const auto tensors = std::ranges::count_if(call.inputs, [&](const GraphInput& each) {
    return elements_of(each.shape) > 1 || (each.has_gradient && each.parameter.empty());
  });
  return tensors == 1 && is_one_of(call.name, {"mul", "div", "add", "sub", "neg", "mul_", "div_",
                                               "add_", "clamp", "clamp_min"});
}

static const GraphInput& main_input(const GraphOperator& call) {
  return *std::ranges::max_element(call.inputs, {}, [](const GraphInput& each) {
    return std::pair(each.has_gradient, elements_of(each.shape));
  });
}

const GraphOperator* maker_of(const LossGraph& graph, const GraphInput& input,
                              bool (*is_transparent)(const GraphOperator&)) {
  if (input.from < 0) return nullptr;
  const GraphOperator& maker = graph.operators.at(static_cast<std::size_t>(input.from));
  return !maker.is_layer && is_transparent(maker)
             ? maker_of(graph, main_input(maker), is_transparent)
             : &maker;
}

std::vector<const GraphOperator*> users_of(const LossGraph& graph, const GraphOperator& call) {
  std::vector<const GraphOperator*> users;
  for (const GraphOperator& each : graph.operators) {
    if (std::ranges::count(each.inputs, &call - graph.operators.data(), &GraphInput::from) > 0)
      users.push_back(&each);
  }
  return users;
}

bool is_term(const LossGraph& graph, const GraphOperator& call) {
  return std::ranges::all_of(users_of(graph, call), [&](const GraphOperator* user) {
    const bool adds_terms = is_one_of(user->name, {"add", "add_", "stack"});
    const bool weighs = user->name == "mul" &&
                        std::ranges::count(user->inputs, true, &GraphInput::has_gradient) == 1 &&
                        elements_of(user->shape) == 1;
    return (adds_terms || weighs || is_mean_or_sum(*user) || only_reshapes(*user) ||
            only_rescales(*user)) &&
           is_term(graph, *user);
  });
}

static std::optional<Classification> as_classification(const LossGraph& graph,
                                                       const GraphOperator& call) {
  if (call.inputs.size() < 2 || call.inputs.front().shape.empty()) return std::nullopt;
  const Shape& scores = call.inputs[0].shape;
  const GraphInput& target = call.inputs[1];
  constexpr double mean = 1;
  const double loss = call.number("reduction", mean) == mean ? call.value : NAN;
  // A target for each pixel is no label of a batch. Soft ones are recorded as their likeliest
  // class.
  const bool has_labels =
      elements_of(target.shape) == scores.front() ||
      (call.name == "cross_entropy_loss" && scores.size() == 2 && scores[1] <= 1024);
  if (call.name == "cross_entropy_loss" || is_nll(call.name))
    return Classification{&call, scores.at(scores.size() > 1 ? 1 : 0),
                          has_labels ? target.values : Values(), loss, false};
  if (is_binary_loss(call.name))
    return Classification{&call, 2, has_labels ? target.values : Values(), loss, false};
  if (!is_one_of(call.name, {"gather", "index", "mul"})) return std::nullopt;
  const GraphInput& picked = main_input(call);
  const GraphInput& labels = &picked == &call.inputs.back() ? call.inputs[0] : call.inputs.back();
  const GraphOperator* maker = maker_of(graph, picked);
  if (maker != nullptr && maker->name == "log")
    maker = maker_of(graph, maker->inputs[0], only_rescales);
  if (maker == nullptr || !maker->name.ends_with("softmax") || labels.has_gradient ||
      labels.values.count == 0)
    return std::nullopt;
  return Classification{&call, picked.shape.back(), labels.values, graph.value, true};
}

std::vector<Classification> classifications_in(const LossGraph& graph) {
  std::vector<Classification> all;
  for (const GraphOperator& call : graph.operators) {
    const std::optional<Classification> found = as_classification(graph, call);
    if (found && is_term(graph, call)) all.push_back(*found);
  }
  return all;
}

}  // namespace looptap::checks
