// What a light step does about NaNs. It scans a tensor only if the processor's flags, or the kind
// of its operator, give a reason to. One that is bad is then traced as in a full step.
#include <ATen/Parallel.h>
#include <ATen/SequenceNumber.h>

#include "base/float_flags.hpp"
#include "torch/interpose/rebinding.hpp"
#include "torch/origins/risk.hpp"
#include "torch/origins/state.hpp"
#include "torch/origins/tracing.hpp"
#include "torch/tensors/plain.hpp"
#include "torch/tensors/tensor_table.hpp"

namespace looptap::origins {
namespace {

struct Trail {
  /// Flags have been raised since the last result or gradient.
  bool has_flags;
  std::uint8_t next;
  /// The inputs of the latest operators. Only those of the one that is running are still alive.
  struct Input {
    c10::TensorImpl* tensor;
    std::uint64_t next_node;
  };
  std::array<Input, 4> inputs;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local Trail trail{};

bool take_flags() { return base::take_float_flags() | std::exchange(trail.has_flags, false); }

/// Other types are often computed in float32, and rounded with integers, which raise no flag.
bool raises_flags(const at::TensorBase& tensor) {
  return tensor.scalar_type() == at::kFloat || tensor.scalar_type() == at::kDouble;
}

bool is_bad(const at::Tensor& tensor) {
  bool has_any = false;
  if (wanted().scan_of(tensor) != Wanted::Scan::now) return false;
  const Busy busy;
  without_failing([&] { has_any = any(count_now(tensor)); });
  return has_any;
}

/// Whether its first few values are finite, or cannot be read from memory.
[[gnu::always_inline]] inline bool begins_soundly(const at::TensorBase& tensor) {
  constexpr std::int64_t few = 8;
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  if (!is_plain(tensor) || !impl.is_cpu() || impl.dtype() != at::kFloat || !impl.has_storage() ||
      impl.is_nested() || impl.storage().nbytes() == 0 || impl._is_zerotensor())
    return true;
  const auto* bits = static_cast<const std::uint32_t*>(impl.data());
  const std::int64_t count = std::min(impl.numel(), impl.is_contiguous() ? few : 1);
  std::uint32_t greatest = 0;
  for (std::int64_t i = 0; i < count; ++i) greatest = std::max(greatest, bits[i] & 0x7fffffff);
  return greatest < 0x7f800000;
}

// ---- Forward ----

void note_input(const at::Tensor& input, bool is_base) {
  if (is_base) return;
  trail.inputs[trail.next++ % trail.inputs.size()] = {input.unsafeGetTensorImpl(),
                                                      at::sequence_number::peek()};
}

/// None if its operator has made other nodes since, and so may have let go of them.
c10::SmallVector<at::Tensor, 4> running_inputs(const Node& node) {
  using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  c10::SmallVector<at::Tensor, 4> inputs;
  const std::uint64_t next_node = node.sequence_nr() + 1;
  if (at::sequence_number::peek() != next_node) return inputs;
  for (std::size_t i = trail.next; i < trail.next + trail.inputs.size(); ++i) {
    const Trail::Input& input = trail.inputs[i % trail.inputs.size()];
    if (input.next_node == next_node && input.tensor != c10::UndefinedTensorImpl::singleton())
      inputs.emplace_back(Pointer::reclaim_copy(input.tensor));
  }
  return inputs;
}

/// Data and frozen weights are no operator's results, so a NaN in them comes with no flag. They are
/// scanned, unless the result is smaller.
[[gnu::noinline]] bool may_be_given_bad_data(const at::Tensor& result, const Node& node) {
  const auto inputs = running_inputs(node);
  if (inputs.empty() || node.num_outputs() > trail.inputs.size()) return true;
  return std::ranges::any_of(inputs, [&](const at::Tensor& input) {
    return !input.requires_grad() &&
           (!is_plain(input) || input.numel() >= result.numel() || is_bad(input));
  });
}

[[gnu::noinline]] void look_at_result(const at::Tensor& result, const Node& node,
                                      std::uint32_t output) {
  if (!wanted() || (!reads_bad_result(node) && !is_bad(new_values(result, node)))) return;
  note_trip();
  for (const at::Tensor& input : running_inputs(node)) see_input(input, false);
  see_result(result, node, output);
}

void check_result(const at::Tensor& result, const Node& node, std::uint32_t output) {
  const Risk risk = risk_of(node);
  if (state().has_bad_results.load(std::memory_order_relaxed) && reads_bad_result(node))
    return look_at_result(result, node, output);
  bool is_suspect = false;
  if (risk != Risk::none) {
    const bool has_flags = take_flags();
    trail.has_flags = has_flags && node.num_inputs() > output + 1;  // for its other results
    // A bad weight raises no flag either. It shows in the loss.
    const bool is_number =
        result.dtype() == at::kFloat && result.unsafeGetTensorImpl()->numel() == 1;
    if (is_number && begins_soundly(result)) return;
    is_suspect =
        has_flags || risk == Risk::any || !raises_flags(result) || result.dim() == 0 || is_number;
  }
  if (is_suspect || (!std::ranges::all_of(node.next_edges(), &torch::autograd::Edge::is_valid) &&
                     may_be_given_bad_data(result, node)))
    look_at_result(result, node, output);
}

/// -inf may be a mask.
bool is_spoilt(const at::Tensor& output) {
  if (const Wanted want = wanted(); !want || want.scan_of(output) != Wanted::Scan::now)
    return false;
  Counts counts{};
  without_failing([&] { counts = count_now(output); });
  return counts.nan > 0 || counts.positive_infinity > 0;
}

// ---- Backward, and updates ----

void check_gradients(const std::vector<torch::autograd::Edge>& edges, at::TensorList gradients) {
  if (edges.empty()) return;
  const auto node = torch::autograd::get_current_node();
  if (!node) return;
  const State& all = state();
  const Risk risk = risk_of(*node);
  const auto is_flagged = [](const at::Tensor& each) {
    return !each.defined() || raises_flags(each);
  };
  const bool is_suspect =
      all.has_bad_gradients.load(std::memory_order_relaxed) ||
      all.has_worse_than_masks.load(std::memory_order_relaxed) || risk == Risk::any ||
      !node->tensor_pre_hooks().empty() ||
      (risk == Risk::flagged && (take_flags() || !std::ranges::all_of(gradients, is_flagged)));
  if (!is_suspect || std::ranges::none_of(gradients, is_bad)) return;
  note_trip();
  see_gradients(edges, gradients);
}

/// The flags stay noted, since the operator that raised them may only have made what a later one
/// writes to a parameter.
void check_write(const at::TensorBase& tensor) {
  trail.has_flags |= base::take_float_flags();
  if (!trail.has_flags && begins_soundly(tensor)) return;
  note_trip();
  see_write(tensor);
}

// ---- OpenMP's workers, each of which has flags of its own ----

constinit void* real_parallel = nullptr;

void run_in_parallel(void (*body)(void*), void* data, unsigned threads, unsigned options) {
  const auto real = reinterpret_cast<decltype(&run_in_parallel)>(real_parallel);
  if (!interpose::is_light()) return real(body, data, threads, options);
  struct Work {
    void (*body)(void*);
    void* data;
    std::atomic<bool> has_flags;
  } work{body, data, false};
  const auto do_part = [](void* shared) {
    Work& all = *static_cast<Work*>(shared);
    all.body(all.data);
    if (base::take_float_flags()) all.has_flags.store(true, std::memory_order_relaxed);
  };
  real(do_part, &work, threads, options);
  trail.has_flags |= work.has_flags.load(std::memory_order_relaxed);
}

}  // namespace

constinit const interpose::Observer tripwires{.before_input = note_input,
                                              .after_result = check_result,
                                              .after_gradients = check_gradients,
                                              .after_write = check_write,
                                              .before_replacement = see_replacement,
                                              .before_release = see_release,
                                              .is_spoilt = is_spoilt,
                                              .around_pass = follow_light_pass};

std::string obstacle_to_tripwires() {
  static const bool has_flags = base::has_float_flags();
  if (!has_flags) return "this processor does not flag overflows, by which they notice a NaN";
  if (at::get_num_threads() == 1) return "";
  static const char* const obstacle = []() -> const char* {
    try {
      return interpose::wrap_in_libtorch("GOMP_parallel", reinterpret_cast<void*>(run_in_parallel),
                                         real_parallel)
                 ? ""
                 : "this LibTorch's threads are not OpenMP's, and a NaN could pass them unnoticed";
    } catch (const Error&) {
      return "the system does not let looptap follow LibTorch's threads";
    }
  }();
  return obstacle;
}

void end_light_step() {
  trail.has_flags = false;
  State& all = state();
  all.first_node.store(at::sequence_number::peek(), std::memory_order_relaxed);
  if (!all.has_tripped.load(std::memory_order_relaxed)) return;
  note_trip();
  end_step(false);
  const std::scoped_lock lock(all.mutex);
  if ((all.unused && !all.unused->is_handled) || all.has_bad_write || all.freed)
    interpose::wish_for_full_steps();
  all.has_tripped = !all.results.empty() || !all.storages.empty() || !all.recent.empty();
}

void set_light(bool is_light) {
  if (is_light) return void(state().has_tripped = true);  // so that what it knows goes on ageing
  note_trip();
}

}  // namespace looptap::origins
