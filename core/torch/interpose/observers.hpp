// How the parts of looptap hear of LibTorch's calls. Each part registers an Observer, so the
// interposers need to know none of them.
#pragma once

#include <ATen/record_function.h>
#include <c10/util/FunctionRef.h>
#include <torch/csrc/autograd/edge.h>

#include <array>
#include <atomic>

#include "bridge/script.hpp"
#include "torch/interpose/hook_time.hpp"
#include "torch/optimizers/optimizer_view.hpp"

namespace torch::nn {
class Module;
}
namespace torch::jit {
struct Module;
}
namespace torch::optim {
class Optimizer;
}

namespace looptap::interpose {

/// Makes the call that is being observed.
using Call = c10::function_ref<void()>;
using Closure = std::function<at::Tensor()>;

struct BackwardPass {
  at::TensorList roots;
  at::TensorList losses = roots;   ///< the roots as they were before a GradScaler scaled them
  at::TensorList inputs{};         ///< those whose gradients autograd::grad returns
  bool stores_gradients = true;    ///< false for autograd::grad
  bool is_differentiated = false;  ///< autograd::grad makes a graph, as for a gradient penalty
};

/// Each function may be null, and any thread may call it. A part that ignores a call so costs that
/// call only a test of the pointer.
struct Observer {
  /// An operator has asked LibTorch who observes it. The function may add callbacks.
  void (*after_listing_callbacks)(std::optional<at::StepCallbacks>& callbacks) = nullptr;
  /// An operator that records gradients is about to use this tensor. A view that is out of date
  /// leads to a second call, in which `input` is its base.
  void (*before_input)(const at::Tensor& input, bool is_base) = nullptr;
  void (*before_node)() = nullptr;
  void (*after_result)(const at::Tensor& result, const torch::autograd::Node& node,
                       std::uint32_t output) = nullptr;
  /// A node of a backward pass has computed a gradient for each of its edges.
  void (*after_gradients)(const std::vector<torch::autograd::Edge>& edges,
                          at::TensorList gradients) = nullptr;

  void (*after_write)(const at::TensorBase& tensor) = nullptr;
  /// set_data gives `tensor` the storage of `data`.
  void (*before_replacement)(const at::TensorBase& tensor, const at::TensorBase& data) = nullptr;
  void (*after_replacement)() = nullptr;
  void (*after_new_leaf)(const c10::TensorImpl& tensor) = nullptr;
  void (*before_gradient_read)(const c10::TensorImpl& tensor) = nullptr;
  /// The last owner drops a tensor that has weak references.
  void (*before_release)(const c10::TensorImpl& tensor) = nullptr;

  /// `is_training` is null for a torch::nn module. The two calls after these come only if one of
  /// these has set `is_followed`. A marked module is TorchScript, or has a LOOPTAP_FORWARD line.
  void (*before_module)(const void* module, bridge::IsTraining is_training,
                        bool& is_followed) = nullptr;
  void (*before_marked_module)(const void* module, bool& is_followed) = nullptr;
  /// The forward has returned or thrown, and the module's hooks are still to run. It may come
  /// twice, and in a light step it comes only for a marked module.
  void (*after_forward)(const void* module, bool is_marked) = nullptr;
  void (*after_module)(bool is_marked) = nullptr;
  /// In a light step: whether the hooks must see this output of a call without gradients after all.
  bool (*is_spoilt)(const at::Tensor& output) = nullptr;

  /// A loader's sampler has chosen a batch.
  void (*after_sampling)(std::size_t samples) = nullptr;
  void (*before_stack)(std::size_t tensors) = nullptr;

  void (*around_pass)(const BackwardPass& pass, Call real) = nullptr;
  void (*around_step)(torch::optim::Optimizer& optimizer, Closure& closure, Call real) = nullptr;
  /// `optimizer` is as OptimizerView::identity gives it, or null.
  void (*around_zero_grad)(const void* optimizer, Call real) = nullptr;
  /// A wait for an accelerator that is no operator.
  void (*around_wait)(Call real) = nullptr;
  /// A wait for other ranks.
  void (*around_collective)(Call real) = nullptr;

  /// The program runs a method of a TorchScript module that has no taps.
  void (*before_script_method)(torch::jit::Module& model, const void* address) = nullptr;
  /// The program asks a model for all its parameters.
  void (*before_reading_model)(torch::nn::Module& model) = nullptr;
  /// The program sets a model's mode, loads it, or moves it to a device.
  void (*before_changing_model)(torch::nn::Module& model) = nullptr;
  void (*after_new_group)(const OptimizerView& optimizer, bool is_first) = nullptr;
};

/// Each layer has one observer at most. They wrap a call in this order, with the first outermost.
/// So a step that the call begins is open before the other layers hear of the call.
enum class Layer : std::uint8_t { loop, memory, values };

/// Inference defines this array, so that its observer is there before any static makes a model.
extern constinit std::array<std::atomic<const Observer*>, 3> observers;

/// What a layer hears of in a full step, and in a light one. Both must be static, or both null.
void set_observer(Layer layer, const Observer* full, const Observer* light);
inline bool is_observed(Layer layer) {
  return observers[static_cast<std::size_t>(layer)].load(std::memory_order_relaxed) != nullptr;
}

/// If set, it is called whenever the program makes an optimizer, a backward pass or an update.
inline constinit std::atomic<void (*)()> before_training{nullptr};
/// The batches that LibTorch's loaders have asked their samplers for.
inline constinit std::atomic<std::int64_t> batches_sampled{0};

// About a torch::nn module. These spare an observer its header, which takes seconds to compile.
bool is_training(const void* module);
std::vector<at::Tensor> own_parameters(const void* module);

// ---- For the interposers. `event` points to a member of Observer. ----

template <auto event>
[[gnu::always_inline]] inline auto function_for(std::size_t layer) {
  const Observer* observer = observers[layer].load(std::memory_order_relaxed);
  return observer != nullptr ? observer->*event : nullptr;
}

template <auto event, class... Args>
[[gnu::always_inline]] inline void before(Args&&... args) {
  const HookTime timed;
#pragma GCC unroll 3
  for (std::size_t layer = 0; layer < observers.size(); ++layer) {
    if (const auto function = function_for<event>(layer)) function(args...);
  }
}

template <auto event, class... Args>
[[gnu::always_inline]] inline void after(Args&&... args) {
  const HookTime timed;
#pragma GCC unroll 3
  for (std::size_t layer = observers.size(); layer > 0; --layer) {
    if (const auto function = function_for<event>(layer - 1)) function(args...);
  }
}

template <auto event, std::size_t layer = 0, class... Args>
void around(Call real, Args&&... args) {
  if constexpr (layer == observers.size()) {
    real();
  } else {
    const auto rest = [&] { around<event, layer + 1>(real, args...); };
    const auto function = function_for<event>(layer);
    function != nullptr ? function(args..., rest) : rest();
  }
}

}  // namespace looptap::interpose
