// What the parts of the tracing share. There is one for the process, as LibTorch's calls do not say
// which run they belong to.
#pragma once

#include <c10/util/flat_hash_map.h>
#include <torch/csrc/autograd/function.h>

#include <mutex>

#include "base/per_thread.hpp"
#include "bridge/framework.hpp"
#include "torch/interpose/observers.hpp"
#include "torch/origins/places.hpp"
#include "torch/origins/provenance.hpp"
#include "torch/origins/tripwires.hpp"
#include "torch/origins/usual_places.hpp"
#include "torch/tensors/plain.hpp"
#include "torch/tensors/tensor_mutex.hpp"

namespace looptap::origins {

using torch::autograd::Node;

/// How the name of a node begins if it is of a torch::autograd::Function.
inline constexpr std::string_view own_function = "torch::autograd::CppNode<";
/// How it ends if that Function is Python's. LibTorch's own have a number after this.
inline constexpr std::string_view scripts_function = "Backward";

inline bool is_of_script(std::string_view node) {
  return bridge::interpreter() != nullptr && node.ends_with(scripts_function) &&
         node.find("::") == node.npos;
}

inline NodeId id_of(const Node& node) { return (node.thread_id() << 48) + node.sequence_nr() + 1; }

inline Provenance::Key key_of(const void* address) {
  return {reinterpret_cast<std::uintptr_t>(address), 0};
}

/// The write to a watched tensor's storage that is likeliest to have spoilt it.
struct Write {
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;  // so that its address is not reused
  Place place{};
  std::int64_t batch = -1;  ///< negative if none has been seen
  Counts counts{};          ///< of what it wrote, if that was scanned
  Place usual{};            ///< the last writer in a full step
  bool began_with_nans = false;
};

/// Where values that are not finite have ended up.
struct Arrival {
  OriginPointer origin;
  Counts counts{};
  std::string tensor{};
};

struct State {
  /// Recursive, since a plugin may ask again from inside an answer. It guards all below.
  TensorMutex mutex;
  std::int64_t batch = 0;
  Places places;
  UsualPlaces usual_places;
  Provenance results;    ///< by node and output
  Provenance gradients;  ///< by the node that receives them
  Provenance storages;   ///< for tensors without gradients

  std::vector<NamedModel> models;
  WeakTensors parameters;
  WeakTensors buffers;
  ska::flat_hash_map<const void*, Write> writes;  ///< by storage

  Arrival spoilt_gradient;  ///< the first parameter's that the running passes have spoilt
  int running_passes = 0;
  std::vector<OriginPointer> recent;  ///< those that may turn out to be unused
  OriginPointer unused;               ///< it stays until a plugin has been told of it
  /// Each reads a kernel's result from a device, and does what was done at once on the CPU.
  struct Deferred {
    std::vector<at::Tensor> rows;
    std::function<void(std::span<const Counts>)> judge;
  };
  std::vector<Deferred> deferred;
  OriginPointer freed;  ///< of a watched tensor that is gone; it stays until a plugin has been told
  bool has_loop_ended = false;  ///< so what is freed now is no concern of the next run
  bool has_bad_write = false;   ///< of which no plugin has been told

  // These let a sound step go without the lock.
  std::atomic<bool> has_bad_results{false};
  std::atomic<bool> has_bad_gradients{false};
  std::atomic<bool> has_worse_than_masks{false};  ///< a bad result has more than -inf
};

State& make_state();
inline constinit std::atomic<State*> made_state{nullptr};
inline State& state() {
  State* made = made_state.load(std::memory_order_acquire);
  return made != nullptr ? *made : make_state();
}

/// One thread's latest backward pass.
struct Pass {
  Provenance::Keys losses{};
  Arrival gradient{};
  bool is_scaled = false;
};
inline Pass& latest_pass() { return base::per_thread<Pass>(); }

/// While it lives, what LibTorch does on this thread is ours, and is not traced.
class Busy {
 public:
  Busy() : was_busy_(std::exchange(is_busy, true)) {}
  Busy(const Busy&) = delete;
  Busy& operator=(const Busy&) = delete;
  ~Busy() { is_busy = was_busy_; }

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local bool is_busy = false;

 private:
  bool was_busy_;
};

/// What the hooks ask for just now.
struct Wanted {
  const bridge::TensorHook* hook = nullptr;  ///< the first, or null if nothing is to be traced
  std::uint32_t flags = 0;

  explicit operator bool() const { return hook != nullptr; }
  /// Whether this tensor's values can be looked at now, or only later, or not at all.
  enum class Scan : std::uint8_t { never, now, later };
  Scan scan_of(const at::TensorBase& tensor) const;
  /// Zero, without a look, for a tensor that this thread has just found sound.
  Counts count(const at::Tensor& tensor) const;
};
Wanted wanted();
void tell_hooks_of_pass();

/// The calling thread's stack and module.
Place this_place(NodeId node = 0);

/// Whether any hook has asked for tracing. The functions below then observe LibTorch's calls.
inline bool is_wanted() { return interpose::is_observed(interpose::Layer::values); }
void observe_operator(std::optional<at::StepCallbacks>& callbacks);
void see_input(const at::Tensor& input, bool is_base);
void see_result(const at::Tensor& result, const Node& node, std::uint32_t output);
void see_gradients(const std::vector<torch::autograd::Edge>& edges, at::TensorList gradients);
void see_write(const at::TensorBase& tensor);
void see_replacement(const at::TensorBase& tensor, const at::TensorBase& data);
/// The tensor may be a watched one whose last update has not been scanned.
void see_release(const c10::TensorImpl& tensor) noexcept;
/// Throws what a guard throws at the end of the pass.
void follow_pass(const interpose::BackwardPass& pass, interpose::Call real);

// For light steps.
extern constinit const interpose::Observer tripwires;
void follow_light_pass(const interpose::BackwardPass& pass, interpose::Call real);
/// Call it before one of the functions above is told of a tensor.
void note_trip();
/// The part of `result` that its operator has written; undefined for a view.
at::Tensor new_values(const at::Tensor& result, const Node& node);
/// For a node of a branch that no full step has taken, since its gradient may turn out bad.
void note_place_if_new(const Node& node);
bool reads_bad_result(const Node& node);
bool is_watched(const at::TensorBase& tensor);

// For these, the caller holds the lock.

/// The origin of what an operator has made from `inputs`, of which none has a known origin yet.
/// It is the operator itself, unless it was given such values.
OriginPointer new_origin(Origin made, c10::ArrayRef<at::Tensor> inputs);
/// For a watched tensor that is not finite; else null.
OriginPointer origin_of_write(const at::Tensor& tensor);
void note_in_storage(const at::Tensor& tensor, const Counts& counts, const OriginPointer& origin);
void note_recent(const OriginPointer& origin);
void read_deferred();
/// For a view on a device, which needs no kernel of its own: it holds what its input does.
void pass_on_later(Provenance& provenance, const Provenance::Keys& from, Provenance::Key to);

}  // namespace looptap::origins
