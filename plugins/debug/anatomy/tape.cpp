#include "debug/anatomy/tape.hpp"

#include <bit>

#include "debug/anatomy/operators.hpp"

namespace looptap::anatomy {

bool Call::reads(Source source) const {
  return std::ranges::count(inputs, source, &Operand::source) > 0;
}

double Call::number(std::string_view key, double otherwise) const {
  const auto found = std::ranges::find(numbers, key, [](const auto& it) { return it.first; });
  return found != numbers.end() ? found->second : otherwise;
}

const Operand* Call::input(std::string_view key) const {
  const auto found = std::ranges::find(inputs, key, &Operand::name);
  return found != inputs.end() ? &*found : nullptr;
}

/// Whether an argument of this name is one of a layer's own tensors.
static bool is_layers_own(std::string_view argument) {
  return is_one_of(argument, {"weight", "bias", "params", "running_mean", "running_var"}) ||
         argument.starts_with("w_") || argument.starts_with("b_");
}

Leaf* Tape::leaf_of(const looptap_operand& shown, const Operand& operand) {
  Leaf*& leaf = by_address_[shown.leaf];
  if (leaf == nullptr || leaf->shape != operand.shape)
    leaf = &leaves.emplace_back(Leaf{shown.leaf, "", operand.shape});
  if (shown.parameter != nullptr && leaf->name != shown.parameter) leaf->name = shown.parameter;
  leaf->optimizer = shown.optimizer;
  leaf->is_weight = leaf->is_weight || shown.parameter != nullptr;
  return leaf;
}

Operand Tape::operand_of(const looptap_operand& shown, std::string_view call) {
  const looptap_tensor_info info = TensorRef(table_, shown.tensor).info();
  Operand operand{.name = intern(shown.name),
                  .shape = {info.shape, info.shape + info.dimensions},
                  .is_floating = has_part(info.dtype, "float"),
                  .has_gradient = info.requires_grad != 0,
                  .is_gradient = gradient_storages_.contains(shown.storage),
                  .node = shown.node};
  if (const auto known = storages_.find(shown.storage); known != storages_.end()) {
    operand.source = known->second.source;
    operand.leaf = known->second.leaf;
    operand.writer = known->second.writer;
  }
  if (shown.node != 0) {
    const auto maker = by_node_.find(shown.node);
    operand.maker = maker != by_node_.end() ? maker->second : nullptr;
    if (operand.leaf == nullptr && operand.writer == nullptr) operand.source = Source::activation;
  } else if (shown.leaf != 0) {
    operand.leaf = leaf_of(shown, operand);
    // An input whose gradient is wanted keeps its past, such as the model that made it.
    if (operand.leaf->is_weight)
      std::tie(operand.source, operand.writer) = std::pair(Source::weights, nullptr);
    if (shown.storage != 0)
      storages_[shown.storage] = {operand.source, operand.leaf, operand.writer};
  }
  if (operand.leaf == nullptr || operand.source == Source::activation) return operand;
  const bool is_right_factor =
      operand.name == "mat2" || (call == "matmul" && operand.name == "other");
  Leaf& leaf = *operand.leaf;
  leaf.is_weight = leaf.is_weight || is_right_factor || is_layers_own(operand.name) ||
                   (call == "addmm" && operand.name == "self");
  if (shown.leaf != 0 && (is_right_factor || call.starts_with("conv_transpose")))
    leaf.has_units_last = true;
  if (leaf.is_weight) operand.source = Source::weights;
  return operand;
}

void Tape::add(const looptap_call& shown) {
  std::string_view name = shown.name;
  if (name.starts_with("aten::")) name.remove_prefix(6);
  // A loop over the parameters asks each for its gradient.
  if (shown.kind == LOOPTAP_CALL_GRADIENT_READ && !calls.empty() &&
      calls.back().kind == shown.kind && calls.back().stack.data() == shown.stack)
    return;
  Call& call = calls.emplace_back(Call{.kind = shown.kind,
                                       .step = shown.batch,
                                       .name = intern(name),
                                       .stack = {shown.stack, shown.depth},
                                       .module = intern(shown.module ? shown.module : ""),
                                       .model = intern(shown.model ? shown.model : ""),
                                       .model_mode = shown.model_mode,
                                       .module_mode = shown.module_mode,
                                       .is_in_unwatched_module = shown.is_in_unwatched_module != 0,
                                       .has_gradients = shown.has_gradients != 0,
                                       .follows_gap = has_gap_});
  has_gap_ = has_gap_ && !call.is_operator();
  call.is_operator() ? add_operator(call, shown) : add_pass_or_update(call, shown);
  // A rollout has thousands of transposed weights, which their storage tells all about.
  if (call.is_view && call.inputs.size() == 1 && call.inputs.front().leaf != nullptr &&
      call.inputs.front().writer == nullptr && call.name == "t" && !call.follows_gap) {
    by_node_.erase(call.results.front().node);
    calls.pop_back();
  }
}

void Tape::note_gap() {
  has_gap_ = true;
  gradient_storages_.clear();
  std::erase_if(storages_, [](const auto& each) { return each.second.writer != nullptr; });
}

// ---- Operators ----

/// Sets the weight that a call applies, and the data that it is given, if it is a layer.
static void find_layer(Call& call) {
  const Operand* weight = nullptr;
  const Operand* datum = nullptr;
  for (const Operand& each : call.inputs) {
    const bool is_larger = weight == nullptr || each.shape.size() > weight->shape.size();
    // A temperature or a factor of a loss makes no layer.
    if (each.source == Source::weights && elements_of(each.leaf->shape) > 1 && is_larger)
      weight = &each;
    if (each.source == Source::data && !each.is_gradient && !is_layers_own(each.name) &&
        datum == nullptr && !each.shape.empty())
      datum = &each;
  }
  const bool reads_activation = call.reads(Source::activation);
  const bool is_update = !call.has_gradients && !call.has_graph() && weight != nullptr &&
                         (call.is_in_place || (datum != nullptr && datum->shape == weight->shape &&
                                               !is_layers_own(weight->name)));
  const bool compares = is_loss(call.name) || call.name == "sub";
  if (weight == nullptr || call.is_view || is_update || compares ||
      (!reads_activation && datum == nullptr))
    return;
  call.weight = weight->leaf;
  if (!reads_activation) call.datum = datum;
}

void Tape::add_operator(Call& call, const looptap_call& shown) {
  const std::span arguments(shown.arguments, shown.argument_count);
  std::vector<const looptap_tensor*> tensors;
  for (const looptap_operand& each : arguments) {
    if (each.tensor == nullptr) {
      call.numbers.emplace_back(intern(each.name), each.number);
      continue;
    }
    tensors.push_back(each.tensor);
    const Operand& input = call.inputs.emplace_back(operand_of(each, call.name));
    call.follows_trained = call.follows_trained || (input.has_gradient && input.writer != nullptr &&
                                                    input.writer->passes_on_trained());
    // A function of the program's own runs in no module that looptap sees.
    if (call.model_mode < 0 && input.source == Source::activation && input.writer != nullptr) {
      call.model = input.writer->model;
      call.model_mode = input.writer->model_mode;
    }
  }
  call.is_in_place = call.name.ends_with('_') && !call.name.ends_with("__");
  call.is_view =
      !call.is_in_place && shown.result_count > 0 && shown.results->storage != 0 &&
      std::ranges::any_of(arguments, [&](const looptap_operand& each) {
        return each.storage == shown.results->storage && each.name != std::string_view("out");
      });
  note_results(call, shown);
  sample_operator(call, tensors);
  if (is_loss(call.name) && call.has_graph() && elements_of(call.results.front().shape) == 1)
    call.results.front().sample = samples.take(shown.results->tensor, 0, 1, 1);
}

void Tape::note_results(Call& call, const looptap_call& shown) {
  const std::span results(shown.results, shown.result_count);
  for (const looptap_operand& each : results) {
    if (each.tensor == nullptr) continue;
    const looptap_tensor_info info = TensorRef(table_, each.tensor).info();
    call.results.push_back(
        {.shape = {info.shape, info.shape + info.dimensions}, .node = each.node});
    if (each.node != 0) by_node_.emplace(each.node, &call);
  }
  find_layer(call);
  if (call.is_view) return;
  Contents made{Source::data, nullptr, &call};
  if (call.weight != nullptr || call.reads(Source::activation)) {
    made.source = Source::activation;
  } else if (call.reads(Source::weights) && !call.name.ends_with("_like") &&
             !call.name.starts_with("new_")) {
    made.source = Source::weights;
    made.leaf = std::ranges::find(call.inputs, Source::weights, &Operand::source)->leaf;
  }
  for (const looptap_operand& each : results) {
    const auto known = storages_.find(each.storage);
    const bool is_parameter = known != storages_.end() && known->second.writer == nullptr &&
                              known->second.leaf != nullptr;
    if (each.storage == 0 || (call.is_in_place && is_parameter)) continue;
    storages_[each.storage] = made;
    if (!call.is_in_place) gradient_storages_.erase(each.storage);
  }
}

/// The dimension along which the operator takes its first input for scores of classes.
static std::optional<std::size_t> class_dimension(const Call& call) {
  const auto dimensions = std::ssize(call.inputs.front().shape);
  if (dimensions == 0) return std::nullopt;
  if (call.name == "cross_entropy_loss" || is_nll(call.name)) return dimensions > 1 ? 1 : 0;
  if (!is_softmax(call.name) && !is_one_of(call.name, {"kl_div", "ctc_loss"})) return std::nullopt;
  return (static_cast<std::int64_t>(call.number("dim", -1)) + dimensions) % dimensions;
}

void Tape::sample_operator(Call& call, std::span<const looptap_tensor* const> inputs) {
  constexpr std::size_t most_classes = 1 << 19;
  if (inputs.empty()) return;
  const auto take = [&](const Operand* input, std::size_t dimension, std::size_t rows,
                        std::size_t columns) {
    const auto index = static_cast<std::size_t>(input - call.inputs.data());
    call.inputs[index].sample = samples.take(inputs[index], dimension, rows, columns);
  };
  if (call.datum != nullptr && ++inputs_sampled_[{call.weight, call.step, call.has_graph()}] <= 2)
    take(call.datum, 0, 32, 32);
  if (call.name == "one_hot") take(call.inputs.data(), 0, 1, 256);
  if (!call.has_graph()) return;
  if (const auto dimension = class_dimension(call))
    take(call.inputs.data(), *dimension, 4, most_classes);
  if (const Operand* labels = is_loss(call.name) ? call.input("target") : nullptr) {
    call.has_soft_labels = call.name == "cross_entropy_loss" && labels->shape.size() == 2 &&
                           labels->shape == call.inputs.front().shape && labels->shape[1] <= 1024;
    call.has_soft_labels ? take(labels, 1, 32, 1024) : take(labels, 0, 1, 256);
  }
  if (is_one_of(call.name, {"gather", "index"}) && inputs.size() > 1)
    take(&call.inputs.back(), 0, 1, 256);
  if (const Operand* variance = call.input("running_var")) take(variance, 0, 1, 8);
}

// ---- Passes and updates ----

/// Of a model with very many parameters, some stand for all. Those that no optimizer holds have a
/// limit of their own.
bool Tape::follows(const looptap_operand& leaf) {
  constexpr std::size_t most_leaves = 1024;
  std::unordered_set<std::uint64_t>& followed = followed_.at(leaf.optimizer >= 0 ? 1 : 0);
  if (followed.size() < most_leaves) followed.insert(leaf.leaf);
  return followed.contains(leaf.leaf);
}

void Tape::add_losses(Call& call, const looptap_call& shown) {
  for (const looptap_operand& loss : std::span(shown.results, shown.result_count)) {
    if (loss.tensor == nullptr) continue;
    Operand& result = call.results.emplace_back(operand_of(loss, call.name));
    if (elements_of(result.shape) == 1) result.sample = samples.take(loss.tensor, 0, 1, 1);
  }
}

void Tape::add_pass_or_update(Call& call, const looptap_call& shown) {
  constexpr std::size_t rows = 4;
  constexpr std::size_t units = 16;
  for (const std::uint64_t node : std::span(shown.nodes, shown.node_count)) {
    if (const auto maker = by_node_.find(node); maker != by_node_.end())
      maker->second->is_differentiated = true;
  }
  if (call.kind == LOOPTAP_CALL_PASS) add_losses(call, shown);
  for (const looptap_operand& each : std::span(shown.arguments, shown.argument_count)) {
    if (each.tensor == nullptr || each.leaf == 0 || !follows(each)) continue;
    Operand& operand = call.inputs.emplace_back(operand_of(each, call.name));
    Leaf& leaf = *(operand.leaf = by_address_.at(each.leaf));
    operand.holds_gradient = each.gradient != nullptr;
    if (each.gradient_storage != 0) gradient_storages_.insert(each.gradient_storage);
    if (call.kind == LOOPTAP_CALL_UPDATE) {
      leaf.passes_since_update = 0;
      const double rate = call.number("rate", each.number);
      call.numbers = {{"rate", std::max(rate, each.number)}};
    }
    if (call.kind == LOOPTAP_CALL_PASS) ++leaf.passes_since_update;
    // A loop may add up the gradients of hundreds of passes.
    const auto passes = static_cast<unsigned>(leaf.passes_since_update);
    if (passes > 4 && !std::has_single_bit(passes)) continue;
    if (call.kind != LOOPTAP_CALL_PASS_END)
      operand.sample = samples.take(each.tensor, 0, rows, units);
    if (operand.holds_gradient) operand.gradient = samples.take(each.gradient, 0, rows, units);
  }
}

}  // namespace looptap::anatomy
