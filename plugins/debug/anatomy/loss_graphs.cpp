// The operators between each loss and the last layers.
#include "debug/anatomy/examination.hpp"

namespace looptap::anatomy {
namespace {

double only_value(const Sample* sample) {
  return sample != nullptr && sample->values.size() == 1 ? sample->values.front() : NAN;
}

/// One-hot targets stand for the labels that they were made of.
const Sample* sample_of(const Operand& input) {
  const Call* writer = input.has_gradient ? nullptr : input.writer;
  if (writer != nullptr && writer->name == "to") writer = writer->inputs.front().writer;
  return writer != nullptr && writer->name == "one_hot" ? writer->inputs.front().sample
                                                        : input.sample;
}

Values values_of(const Call& call, const Operand& input) {
  const Sample* sample = call.weight != nullptr ? nullptr : sample_of(input);
  if (sample == nullptr) return {};
  const bool is_soft = call.has_soft_labels && sample == input.sample && input.name == "target";
  return (is_soft ? sample->likeliest() : *sample).summary();
}

LossGraph graph_of(Examination& examination, const Call& pass) {
  // A loss may add up a term for each of thousands of moves, which are all alike.
  constexpr std::size_t most_operators = 128;
  constexpr std::size_t most_inputs = 4;
  LossGraph graph{.at_step = pass.step,
                  .line = examination.line_of(pass),
                  .value = pass.results.size() == 1 ? only_value(pass.results[0].sample) : NAN,
                  .operators = {}};
  std::vector<const Call*> calls;
  const auto index_of = [&](const Call* call) -> std::int64_t {
    if (call == nullptr) return -1;
    const auto index = static_cast<std::size_t>(std::ranges::find(calls, call) - calls.begin());
    if (index == calls.size() && index < most_operators) calls.push_back(call);
    return index < most_operators ? static_cast<std::int64_t>(index) : -1;
  };
  for (const Operand& loss : pass.results) index_of(loss.maker);
  for (std::size_t i = 0; i < calls.size(); ++i) {  // it grows meanwhile
    const Call& call = *calls[i];
    GraphOperator made{.name = std::string(call.name),
                       .line = examination.line_of(call),
                       .module = std::string(call.module),
                       .site = call.site(),
                       .is_layer = call.weight != nullptr,
                       .shape = call.results.front().shape,
                       .numbers = {call.numbers.begin(), call.numbers.end()},
                       .inputs = {},
                       .value = only_value(call.results.front().sample)};
    for (const Operand& input :
         std::span(call.inputs).first(std::min(call.inputs.size(), most_inputs))) {
      const bool is_weight = input.source == Source::weights;
      made.inputs.push_back({std::string(input.name), input.shape, input.has_gradient,
                             made.is_layer || is_weight ? -1 : index_of(input.maker),
                             is_weight ? input.leaf->name : "", values_of(call, input)});
    }
    graph.operators.push_back(std::move(made));
  }
  return graph;
}

}  // namespace

std::vector<LossGraph> loss_graphs_of(Examination& examination) {
  constexpr int most_for_one_line = 4;
  std::vector<LossGraph> graphs;
  std::map<const void*, int> by_stack;
  for (const Call& call : examination.tape.calls) {
    if (call.kind != LOOPTAP_CALL_PASS || call.results.empty() || call.follows_gap ||
        ++by_stack[call.stack.data()] > most_for_one_line)
      continue;
    graphs.push_back(graph_of(examination, call));
  }
  return graphs;
}

}  // namespace looptap::anatomy
