#include "torch/infer/shown_calls.hpp"

#include <ATen/core/function_schema.h>
#include <c10/core/DynamicCast.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/graph_task.h>

#include <cmath>

#include "stacks/site.hpp"
#include "torch/device/accelerator.hpp"
#include "torch/infer/program.hpp"
#include "torch/tensors/graph.hpp"

namespace looptap::infer {

// ---- Modules ----

/// -1 if the model's root is gone, as after a move.
static std::int32_t mode_of(const hooks::ModuleTree& model, bridge::IsTraining is_training) {
  return model.find(model.root()) != nullptr ? static_cast<std::int32_t>(is_training(model.root()))
                                             : -1;
}

bool ShownCalls::is_any_interested() const {
  return std::ranges::any_of(hooks_, [](const auto& hook) {
    return (*hook->calls & LOOPTAP_CALL_NEW_MODE) != 0 && hook->is_tracing;
  });
}

void ShownCalls::count_forward(const void* module) {
  constexpr auto relaxed = std::memory_order_relaxed;
  interpose::LightState& state = interpose::light_steps;
  const void* first = state.first_module.load(relaxed);
  if (first != nullptr && first != module) return;
  const std::int64_t calls = first != nullptr ? state.calls_of_first.load(relaxed) + 1 : 1;
  state.first_module.store(module, relaxed);
  state.calls_of_first.store(calls, relaxed);
  if (calls <= state.usual_calls_of_first.load(relaxed)) return;
  state.usual_calls_of_first.store(2 * calls, relaxed);
  if (!is_any_interested()) return;
  run_.turn_full();
  show(LOOPTAP_CALL_NEW_MODE, "repeats");
}

void ShownCalls::look_at_mode(const void* module, bridge::IsTraining is_training,
                              std::uintptr_t key) {
  constexpr std::size_t most_known = 100'000;
  if (!is_any_interested()) return;
  if (known_modules_.size() >= most_known) forget_modes();
  if (known_modules_.empty()) known_models_.clear();
  known_modules_.insert(key);
  const auto model = std::ranges::find_if(
      watched_.models(), [&](const auto& each) { return each.tree->find(module) != nullptr; });
  if (model == watched_.models().end() ||
      !known_models_.insert(key_of(model->tree.get(), mode_of(*model->tree, is_training) != 0))
           .second)
    return;
  run_.turn_full();
  show(LOOPTAP_CALL_NEW_MODE, "mode");
}

void ShownCalls::begin_module(const void* module, bridge::IsTraining is_training, int depth) {
  if (interpose::is_light() || !wants(LOOPTAP_CALL_OPERATOR)) return;
  // A script's modes are read now, since its operators run without the interpreter's lock.
  Module entry = modules_.empty() ? Module{0, "", "", -1, -1, false} : modules_.back();
  entry.depth = depth;
  entry.is_watched = false;
  entry.own_mode = static_cast<std::int32_t>(is_training(module));
  for (const WatchList::WatchedModel& model : watched_.models()) {
    const hooks::ModuleNode* node = model.tree->find(module);
    if (node == nullptr) continue;
    entry.label = module_label(join_path(model.name, node->path), node->type);
    entry.model = model.name;
    entry.is_watched = true;
    entry.model_mode = mode_of(*model.tree, is_training);
    break;
  }
  modules_.push_back(std::move(entry));
}

// ---- Operands ----

std::uint64_t ShownCalls::identify_storage(const at::Tensor& tensor) {
  const c10::StorageImpl* storage = storage_of(tensor);
  if (storage != nullptr && wants(LOOPTAP_CALL_OPERATOR))
    storages_.try_emplace(storage, tensor.storage().getWeakStorageImpl());
  return reinterpret_cast<std::uintptr_t>(storage);
}

void ShownCalls::add(const char* name, const at::Tensor& tensor, Operands& operands) {
  const at::Tensor* part = local_part(tensor);
  if (part == nullptr || tensor.is_nested()) return;
  looptap_operand& operand =
      operands.emplace_back(looptap_operand{name, nullptr, NAN, nullptr, nullptr, -1, 0, 0, 0, 0});
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number() && !tensor.is_complex()) {
    operand.number = c10::fetch_and_cast<double>(tensor.scalar_type(), tensor.const_data_ptr());
    return;
  }
  operand.tensor = to_handle(*part);
  operand.storage = identify_storage(*part);
  // Tensor::grad_fn would make a new node for a view that is out of date, or throw.
  const auto* meta = torch::autograd::impl::get_autograd_meta(tensor);
  if (meta != nullptr && meta->grad_fn_) {
    operand.node = number_of(*meta->grad_fn_);
    return;
  }
  operand.parameter = watched_.name_of(tensor);
  if (operand.parameter == nullptr && (meta == nullptr || !meta->requires_grad_)) return;
  operand.leaf = reinterpret_cast<std::uintptr_t>(tensor.unsafeGetTensorImpl());
  operand.optimizer = Program::observe().optimizer_of(tensor);
  const at::Tensor* gradient = meta != nullptr ? local_part(meta->grad_) : nullptr;
  if (gradient == nullptr) return;
  operand.gradient = to_handle(*gradient);
  operand.gradient_storage = identify_storage(*gradient);
}

void ShownCalls::add(const char* name, const c10::IValue& value, Operands& operands) {
  if (value.isTensor()) return add(name, value.toTensor(), operands);
  if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) add(name, item, operands);
  } else if (value.isDouble() || value.isInt() || value.isBool()) {
    operands.push_back(
        {name, nullptr, value.toScalar().toDouble(), nullptr, nullptr, -1, 0, 0, 0, 0});
  }
}

void ShownCalls::deliver(std::uint32_t kind, const char* name, const Operands& arguments,
                         const Operands& results, std::span<const std::uint64_t> nodes) {
  if (device::is_off_limits()) return;
  const stacks::Site* site = stacks::here();
  const Module* module = modules_.empty() ? nullptr : &modules_.back();
  const bool is_watched = module != nullptr && !module->label.empty();
  const looptap_call call{sizeof(looptap_call),
                          kind,
                          c10::GradMode::is_enabled() ? 1U : 0U,
                          run_.position().batch,
                          name,
                          site != nullptr ? site->addresses.data() : nullptr,
                          site != nullptr ? site->addresses.size() : 0,
                          is_watched ? module->label.c_str() : nullptr,
                          is_watched ? module->model.c_str() : nullptr,
                          module != nullptr ? module->model_mode : -1,
                          module != nullptr ? module->own_mode : -1,
                          module != nullptr && !module->is_watched ? 1U : 0U,
                          arguments.data(),
                          arguments.size(),
                          results.data(),
                          results.size(),
                          nodes.data(),
                          nodes.size(),
                          kind == LOOPTAP_CALL_TIMED_OPERATOR ? seconds_ : 0,
                          name_of(run_.time_split().current())};
  looptap_tensor_event event{
      sizeof(looptap_tensor_event), LOOPTAP_ON_CALL, "", "", nullptr, 0, nullptr, 0, nullptr, 0};
  event.program_call = &call;
  for (const auto& hook : hooks_) {
    if (wants(*hook, kind)) hook->deliver(event);
  }
}

// ---- Operators ----

bool ShownCalls::wants_operator() const {
  return !is_in_operator_ && !is_hidden && wants(LOOPTAP_CALL_OPERATOR) &&
         !OwnOperators::are_running() && torch::autograd::get_current_graph_task_id() == -1 &&
         !c10::impl::TorchDispatchModeTLS::any_modes_set();  // as when a compiler traces
}

const std::vector<std::string>& ShownCalls::argument_names(const at::RecordFunction& call) {
  // The name of an operator has an address of its own for each overload. That of a function has
  // not.
  static const auto* const none = new std::vector<std::string>;
  if (!std::string_view(call.name()).starts_with("aten::")) return *none;
  const auto [entry, is_new] = names_.try_emplace(call.name());
  if (const auto schema = is_new ? call.operator_schema() : std::nullopt) {
    for (const c10::Argument& each : schema->arguments()) entry->second.push_back(each.name());
  }
  return entry->second;
}

void ShownCalls::begin_operator(const at::RecordFunction& call) {
  is_in_operator_ = true;
  inputs_.assign(call.inputs().begin(), call.inputs().end());
}

void ShownCalls::end_operator(const at::RecordFunction& call) {
  if (!is_in_operator_) return;
  run_.deferring([&] {
    Operands arguments;
    Operands results;
    const std::vector<std::string>& names = argument_names(call);
    for (std::size_t i = 0; i < inputs_.size(); ++i)
      add(i < names.size() ? names[i].c_str() : "", inputs_[i], arguments);
    for (const c10::IValue& result : call.outputs()) add("", result, results);
    deliver(LOOPTAP_CALL_OPERATOR, call.name(), arguments, results);
  });
  inputs_.clear();
  is_in_operator_ = false;
}

void ShownCalls::begin_timing(const at::RecordFunction& call) {
  // A function of a script's own, or a collective, is no operator of that kind.
  if (!std::string_view(call.name()).starts_with("aten::") || OwnOperators::are_running()) return;
  timed_ = &call;
  timed_since_ = std::chrono::steady_clock::now();
}

void ShownCalls::end_timing(const at::RecordFunction& call) {
  if (timed_ != &call) return;
  seconds_ = std::chrono::duration<double>(std::chrono::steady_clock::now() - timed_since_).count();
  const interpose::HookTime timed;
  run_.deferring([&] { deliver(LOOPTAP_CALL_TIMED_OPERATOR, call.name(), {}, {}); });
  timed_ = nullptr;
}

// ---- Passes and updates ----

void ShownCalls::hiding(interpose::Call real) {
  const bool before = std::exchange(is_hidden, true);
  const auto restore = c10::make_scope_exit([&] { is_hidden = before; });
  real();
}

void ShownCalls::follow_pass(const interpose::BackwardPass& pass, interpose::Call real) {
  if (!wants(LOOPTAP_CALL_PASS | LOOPTAP_CALL_PASS_END)) return real();
  std::vector<std::uint64_t> nodes;
  std::vector<at::Tensor> leaves;
  const auto show_pass = [&](std::uint32_t kind) {
    const interpose::HookTime timed;
    if (kind == LOOPTAP_CALL_PASS)
      leaves = Program::observe().with_shards_for_copies(leaves_under(pass.roots, &nodes));
    Operands arguments;
    Operands losses;
    for (const at::Tensor& leaf : leaves) add("", leaf, arguments);
    for (const at::Tensor& loss : pass.losses) add("", loss, losses);
    deliver(kind, pass.stores_gradients ? "backward" : "grad", arguments, losses, nodes);
    nodes.clear();
  };
  show_pass(LOOPTAP_CALL_PASS);
  hiding(real);
  show_pass(LOOPTAP_CALL_PASS_END);
}

void ShownCalls::show_update(const OptimizerView& optimizer, std::int64_t number) {
  if (!wants(LOOPTAP_CALL_UPDATE)) return;
  const interpose::HookTime timed;
  Operands parameters;
  for (std::size_t group = 0; group < optimizer.groups(); ++group) {
    const std::size_t first = parameters.size();
    for (const at::Tensor& each : optimizer.parameters(group)) {
      if (each.defined() && each.requires_grad()) add("", each, parameters);
    }
    for (looptap_operand& each : std::span(parameters.data(), parameters.size()).subspan(first)) {
      each.number = optimizer.learning_rate(group);
      each.optimizer = number;
    }
  }
  deliver(LOOPTAP_CALL_UPDATE, optimizer.type().c_str(), parameters, {});
}

}  // namespace looptap::infer
