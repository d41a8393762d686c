#include <looptap/torch/hooks.hpp>

#include "support/text/module_names.hpp"
#include "torch/hooks/attachment.hpp"

namespace looptap {

class hooks::UserHooks final : public Attachment {
 public:
  UserHooks(Model model, ForwardHook hook, const ModuleFilter& filter)
      : Attachment(std::make_shared<ModuleTree>(model), filter, true), hook_(std::move(hook)) {}

 private:
  void on_call(const Frame& frame, const Tensors& outputs) override {
    hook_({*frame.node, frame.inputs, outputs});
  }
  void on_tap(const ModuleNode* around, const std::string& name,
              const at::Tensor& tensor) override {
    const ModuleNode& module = around != nullptr ? *around : tree().nodes().front();
    if (is_chosen(module)) hook_({{join_path(module.path, name), "tap"}, {}, {{"", tensor}}});
  }

  ForwardHook hook_;
};

HookHandle register_forward_hooks(Model model, ForwardHook hook, const ModuleFilter& filter) {
  return std::make_shared<hooks::UserHooks>(model, std::move(hook), filter)->attach_for_user();
}

HookHandle& HookHandle::operator=(HookHandle&& other) noexcept {
  if (this != &other) {
    remove();
    attachment_ = std::move(other.attachment_);
  }
  return *this;
}

void HookHandle::remove() noexcept {
  if (attachment_) attachment_->detach();
}

std::vector<std::string> HookHandle::never_fired() const {
  return attachment_ ? attachment_->never_fired() : std::vector<std::string>();
}

at::Tensor tap(const std::string& name, at::Tensor tensor) {
  if (detail::hook_count.load(std::memory_order_relaxed) != 0 && tensor.defined()) {
    hooks::Attachment::tap(name, tensor);
  }
  return tensor;
}

}  // namespace looptap
