// Answers a plugin's question about where NaNs came from.
#include "torch/origins/state.hpp"
#include "torch/origins/tracing.hpp"
#include "torch/tensors/tensor_table.hpp"

namespace looptap::origins {
namespace {

Arrival arrival_at(const at::Tensor& tensor) {
  const State& all = state();
  if (OriginPointer write = origin_of_write(tensor)) return {write, write->held, write->tensor};
  if (tensor.grad_fn()) read_deferred();
  const Provenance::Entry* entry =
      tensor.grad_fn() ? all.results.find({id_of(*tensor.grad_fn()), tensor.output_nr()})
                       : all.storages.find(key_of(storage_of(tensor)));
  return entry != nullptr ? Arrival{entry->origin, entry->counts} : Arrival();
}

Arrival first_bad_write() {
  for (const WeakTensors* tensors : {&state().parameters, &state().buffers}) {
    for (const auto& [name, tensor] : living(*tensors)) {
      if (Arrival arrival = arrival_at(tensor); arrival.origin) return arrival;
    }
  }
  return {};
}

Arrival arrival_of_pass(bool waits) {
  const State& all = state();
  Pass& pass = latest_pass();
  if (waits) read_deferred();
  if (waits && !pass.gradient.origin) pass.gradient = all.spoilt_gradient;
  for (const Provenance::Key& key : pass.losses) {
    const Provenance::Entry* loss = all.results.find(key);
    if (loss == nullptr) continue;
    Arrival arrival{loss->origin, loss->counts, "the loss"};
    arrival.counts.nan = std::max(arrival.counts.nan, pass.gradient.counts.nan);
    return arrival;
  }
  return pass.gradient;
}

/// Owns the strings of a looptap_origin.
struct Answer {
  explicit Answer(const Origin& origin)
      : names(name_place(origin.place, state().places, state().models)) {
    // The stack of a function of the program's own shows no operator.
    if (origin.node.starts_with(own_function)) {
      const std::string type = hooks::short_type(
          origin.node.substr(own_function.size(), origin.node.size() - own_function.size() - 1));
      names.operator_name = type + "::forward";
      node = type + "::backward";
    } else if (is_of_script(origin.node) && names.operator_name.empty()) {
      const std::string type = origin.node.substr(0, origin.node.size() - scripts_function.size());
      const bool is_compiled = type == "CompiledFunction";
      names.operator_name = is_compiled ? "compiled code" : type + ".forward";
      node = is_compiled ? "the compiled backward pass" : type + ".backward";
    } else {
      node = origin.node.substr(origin.node.rfind(':') + 1);
    }
    if (!origin.operator_name.empty()) names.operator_name = origin.operator_name;
    abi.size = sizeof(abi);
    abi.kind = origin.kind;
    abi.batch = origin.batch;
    abi.counts = origin.counts;
    abi.operator_name = names.operator_name.c_str();
    abi.node = node.c_str();
    abi.line = names.line.c_str();
    abi.function = names.function.c_str();
    abi.module = names.module.c_str();
    abi.inputs = origin.inputs.data();
    abi.input_count = origin.inputs.size();
    abi.tensor = "";
    abi.is_inexact = origin.is_inexact ? 1 : 0;
    abi.first_batch = origin.is_inexact ? origin.first_batch : origin.batch;
  }

  PlaceNames names;
  std::string node;
  looptap_origin abi{};
};

void answer_for(std::uint32_t of, const at::Tensor& tensor, looptap_origin_fn use, void* user) {
  const Busy busy;
  const std::scoped_lock lock(state().mutex);
  Arrival arrival;
  if (of == LOOPTAP_OF_TENSOR && tensor.defined()) {
    arrival = arrival_at(tensor);
  } else if (of == LOOPTAP_OF_PASS || of == LOOPTAP_OF_PASS_ON_DEVICE) {
    arrival = arrival_of_pass(of == LOOPTAP_OF_PASS_ON_DEVICE);
  } else if (of == LOOPTAP_OF_STEP && std::exchange(state().has_bad_write, false)) {
    arrival = first_bad_write();
  } else if (of == LOOPTAP_OF_FREED) {
    arrival.origin = std::exchange(state().freed, nullptr);
  } else if (of == LOOPTAP_OF_STEP && state().unused) {
    arrival = {state().unused, state().unused->counts};
    if (state().unused->has_led_to_nan)
      arrival.counts.nan = std::max<std::int64_t>(arrival.counts.nan, 1);
  }
  if (!arrival.origin) return;
  const Origin& origin = *arrival.origin;
  arrival.origin->is_handled = true;
  // A parameter that spoils a loss is the more telling of the two.
  if (!origin.tensor.empty()) arrival = {arrival.origin, origin.held, origin.tensor};
  Answer answer(origin);
  std::optional<Answer> earlier;
  if (origin.earlier) answer.abi.earlier = &earlier.emplace(*origin.earlier).abi;
  answer.abi.reached = arrival.counts;
  answer.abi.tensor = arrival.tensor.c_str();
  answer.abi.is_scaled = origin.is_half && latest_pass().is_scaled ? 1 : 0;
  use(user, &answer.abi);
}

}  // namespace

const char* find_origin(std::uint32_t of, const looptap_tensor* tensor, looptap_origin_fn use,
                        void* user) {
  if (!is_wanted()) return nullptr;
  return guarded(
      [&] { answer_for(of, tensor != nullptr ? from_handle(tensor) : at::Tensor(), use, user); });
}

}  // namespace looptap::origins
