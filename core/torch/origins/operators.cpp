// Scans the results of operators that record no gradients: data code, evaluations and updates.
#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/graph_task.h>

#include <array>
#include <cmath>

#include "torch/interpose/running_module.hpp"
#include "torch/origins/state.hpp"
#include "torch/tensors/plain.hpp"

namespace looptap::origins {
namespace {

/// Inner operators work on tensors that are half written, so only the outermost is judged.
constinit thread_local bool is_in_operator = false;

using OperatorTensors = c10::SmallVector<at::Tensor, 4>;

struct Operator final : at::ObserverContext {
  std::uint64_t next_node = at::sequence_number::peek();
  OperatorTensors inputs;
  OperatorTensors overwritten;
  Counts overwritten_held{};
  Provenance::Keys overwritten_keys;
};

void add_tensors(const c10::IValue& value, const Wanted& want, OperatorTensors& tensors) {
  if (value.isTensor() && want.scan_of(value.toTensor()) == Wanted::Scan::now)
    tensors.push_back(value.toTensor());
  if (!value.isTensorList()) return;
  for (const c10::IValue& item : value.toListRef()) add_tensors(item, want, tensors);
}

template <std::size_t count>
bool has_any_of(std::string_view name, const std::array<const char*, count>& parts) {
  return std::ranges::any_of(parts, [&](auto* it) { return name.find(it) != name.npos; });
}

bool leaves_garbage(std::string_view name) {
  return has_any_of(name, std::array{"empty", "resize", "::set_"});
}
bool only_fills(std::string_view name) {
  return has_any_of(name,
                    std::array{"fill", "full", "where", "scalar_tensor", "index_put", "::pad"});
}
bool ignores_old_values(std::string_view name) {
  return has_any_of(name, std::array{"::copy_", "::fill_", "::zero_", "::normal_", "::uniform_"});
}

std::unique_ptr<at::ObserverContext> begin_scanned_operator(const at::RecordFunction& call) {
  is_in_operator = true;
  const Wanted want = wanted();
  const std::string_view name = call.name();
  if (!want || leaves_garbage(name) || call.inputs().empty()) return nullptr;
  auto seen = std::make_unique<Operator>();
  const bool is_in_place = name.ends_with('_') && !name.ends_with("__");
  if (is_in_place) add_tensors(call.inputs().front(), want, seen->overwritten);
  for (const c10::IValue& input : call.inputs().slice(is_in_place ? 1 : 0))
    add_tensors(input, want, seen->inputs);
  for (const at::Tensor& tensor :
       ignores_old_values(name) ? OperatorTensors() : seen->overwritten) {
    if (interpose::is_light() && !alerts.has_tripped.load(std::memory_order_relaxed)) break;
    if (const Counts held = want.count(tensor); any(held)) {
      seen->overwritten_held = held;
      seen->overwritten_keys.push_back(key_of(storage_of(tensor)));
    }
  }
  return seen;
}

OriginPointer origin_in_operator(const char* name, const Operator& seen, const Counts& counts) {
  Origin made{
      .place = this_place(), .batch = state().batch, .counts = counts, .operator_name = name};
  made.is_mask = counts.nan == 0 && only_fills(name);
  if (!any(seen.overwritten_held)) return new_origin(std::move(made), seen.inputs);
  made.kind = LOOPTAP_ORIGIN_DATA;
  made.counts = seen.overwritten_held;
  return std::make_shared<Origin>(std::move(made));
}

void judge_output(const char* name, const Operator& seen, const at::Tensor& output,
                  const Wanted& want) {
  const Counts counts = want.count(output);
  State& all = state();
  const std::scoped_lock lock(all.mutex);
  if (!any(counts) && all.storages.empty()) return;
  Provenance::Keys bad_inputs = seen.overwritten_keys;
  for (const at::Tensor& input : seen.inputs) {
    const Provenance::Key key = key_of(storage_of(input));
    if (all.storages.find(key) != nullptr && any(want.count(input))) bad_inputs.push_back(key);
  }
  const Provenance::Key key = key_of(storage_of(output));
  if (!any(counts)) {
    all.storages.mark_handled(bad_inputs);
    if (output.nbytes() == output.storage().nbytes()) all.storages.erase(key);
    return;
  }
  const Busy busy;
  if (interpose::is_light()) note_trip();
  const OriginPointer origin = all.storages.origin_for(
      counts, bad_inputs, [&] { return origin_in_operator(name, seen, counts); });
  note_in_storage(output, counts, origin);
  // A NaN that is filled in stands for a missing value, unless it reaches a loss.
  if (!only_fills(origin->operator_name)) note_recent(origin);
}

/// In a light step, most operators can make no NaN without raising one of the processor's flags.
bool is_suspect(std::string_view name) {
  if (!interpose::is_light() || alerts.has_tripped.load(std::memory_order_relaxed)) return true;
  const bool has_flags = base::take_float_flags();
  // MKL computes these, and clears the flags.
  return std::exchange(trail.has_flags, false) || has_flags ||
         has_any_of(name, std::array{"::log", "sqrt", "::exp", "::pow", "::acos", "::asin",
                                     "::atanh", "::erfinv", "::lgamma"});
}

void end_scanned_operator(const at::RecordFunction& call, at::ObserverContext* context) {
  const auto* seen = static_cast<const Operator*>(context);
  const Wanted want = wanted();
  if (seen != nullptr && want && seen->next_node == at::sequence_number::peek() &&
      is_suspect(call.name())) {
    OperatorTensors outputs = seen->overwritten;
    for (const c10::IValue& output : outputs.empty() ? call.outputs() : std::vector<c10::IValue>())
      add_tensors(output, want, outputs);
    for (const at::Tensor& output : outputs) {
      const auto is_viewed = [&](const at::Tensor& it) {
        return storage_of(it) == storage_of(output);
      };
      const bool only_views =
          seen->overwritten.empty() && std::ranges::any_of(seen->inputs, is_viewed);
      if (output.has_storage() && !only_views)
        without_failing([&] { judge_output(call.name(), *seen, output, want); });
    }
  }
  is_in_operator = false;
}

}  // namespace

void observe_operator(std::optional<at::StepCallbacks>& callbacks) {
  if (is_in_operator) return;
  // A program that only calls its model has no other operators to trace. In a light step, the
  // output of a C++ module is enough, since no line of the program's lies inside it.
  const bool is_of_call = interpose::light_steps.counts_calls.load(std::memory_order_relaxed) &&
                          !(interpose::is_light() && interpose::running_module != nullptr &&
                            bridge::interpreter() == nullptr);
  if (const Wanted want = wanted();
      !want || ((want.flags & LOOPTAP_TRACE_OPERATORS) == 0 && !is_of_call) ||
      OwnOperators::are_running() || torch::autograd::get_current_graph_task_id() != -1)
    return;
  if (!callbacks)
    callbacks.emplace(at::RecordFunction::currentThreadId(), at::RecordScope::FUNCTION);
  callbacks->needs_inputs_ = callbacks->needs_outputs_ = true;
  callbacks->callbacks_.push_back({begin_scanned_operator, end_scanned_operator});
}

}  // namespace looptap::origins
