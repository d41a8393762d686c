// Forward hooks for torch::nn modules, which LibTorch lacks. docs/modules.md says how they work.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <looptap/torch/model.hpp>
#include <looptap/torch/observe.hpp>
#include <memory>
#include <string>
#include <vector>

namespace looptap {

namespace hooks {
class UserHooks;
}

/// One finished call of a module, or one tap. Valid during the hook only.
class ModuleCall {
 public:
  const std::string& path() const { return info_->path; }
  const std::string& type() const { return info_->type; }
  /// Null for a TorchScript module or a tap.
  const torch::nn::Module* module() const { return info_->module; }
  /// The tensors among the arguments, indexed by position. An in-place module has changed them.
  const Tensors& inputs() const { return *inputs_; }
  const Tensors& outputs() const { return *outputs_; }

 private:
  friend class hooks::UserHooks;
  ModuleCall(const ModuleInfo& info, const Tensors& inputs, const Tensors& outputs)
      : info_(&info), inputs_(&inputs), outputs_(&outputs) {}

  const ModuleInfo* info_;
  const Tensors* inputs_;
  const Tensors* outputs_;
};

using ForwardHook = std::function<void(const ModuleCall&)>;

/// Removes its hooks when it is destroyed.
class [[nodiscard]] HookHandle {
 public:
  HookHandle() = default;
  HookHandle(HookHandle&&) noexcept = default;
  HookHandle& operator=(HookHandle&& other) noexcept;
  ~HookHandle() { remove(); }

  /// A call that another thread is in may still finish.
  void remove() noexcept;
  /// The paths of the hooked modules that have not fired, apart from containers that have no
  /// forward.
  std::vector<std::string> never_fired() const;

 private:
  friend class hooks::Attachment;
  explicit HookHandle(std::shared_ptr<hooks::Attachment> attachment)
      : attachment_(std::move(attachment)) {}

  std::shared_ptr<hooks::Attachment> attachment_;
};

/// Calls `hook` after each forward of the model and of the modules in it that pass `filter`, on the
/// thread that ran the forward. What it throws comes out of that forward. Throws Error if the
/// filter passes nothing, or if the program is linked in a way that hides modules.
HookHandle register_forward_hooks(Model model, ForwardHook hook, const ModuleFilter& filter = {});

/// Shows the hooks any tensor, and returns it. Inside a module its path is "module's path.name".
at::Tensor tap(const std::string& name, at::Tensor tensor);

}  // namespace looptap

/// Makes your own module visible to hooks, like the built-in ones. Put it first in forward, with
/// all its arguments: `LOOPTAP_FORWARD(x, mask);`. It calls forward once more to see the result.
#define LOOPTAP_FORWARD(...)                                         \
  if (::looptap::detail::should_reenter(*this))                      \
  return ::looptap::detail::reenter(*this, [&]() -> decltype(auto) { \
    return this->forward(__VA_ARGS__);                               \
  } __VA_OPT__(, ) __VA_ARGS__)
