#include <algorithm>
#include <looptap/run/error.hpp>
#include <looptap/torch/hooks.hpp>

#include "attachment.hpp"

namespace looptap {
namespace {

using hooks::Attachment;

class UserHooks final : public Attachment {
 public:
  UserHooks(torch::nn::Module& model, ForwardHook hook, const ModuleFilter& filter)
      : Attachment(model, filter), hook_(std::move(hook)) {}

  bool needs_inputs() const override { return true; }

 private:
  void on_call(const ModuleCall& call) override { hook_(call); }

  ForwardHook hook_;
};

}  // namespace

HookHandle register_forward_hooks(torch::nn::Module& model, ForwardHook hook,
                                  const ModuleFilter& filter) {
  const auto attachment = std::make_shared<UserHooks>(model, std::move(hook), filter);
  if (std::ranges::none_of(attachment->tree().nodes(), &hooks::ModuleNode::is_chosen)) {
    throw Error("the filter passes no module of the model");
  }
  attachment->attach();
  return HookHandle(attachment);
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
  std::vector<std::string> paths;
  if (!attachment_) return paths;
  for (const hooks::ModuleNode* node : attachment_->never_fired()) paths.push_back(node->path);
  return paths;
}

at::Tensor tap(const std::string& name, at::Tensor tensor) {
  if (detail::hook_count.load(std::memory_order_relaxed) == 0) return tensor;
  auto attachments = Attachment::all();
  std::erase_if(attachments,
                [](const auto& each) { return !dynamic_cast<UserHooks*>(each.get()); });
  // Inside one model, it is no business of the others' hooks.
  const bool is_inside = std::ranges::any_of(attachments, &Attachment::is_in_a_call);
  for (const auto& attachment : attachments) {
    if (attachment->is_in_a_call() == is_inside) attachment->tap(name, tensor);
  }
  return tensor;
}

namespace detail {

ObservedCall::ObservedCall(const torch::nn::Module& module, bool is_built_in)
    : module_(&module), attachments_(Attachment::wanting(&module, is_built_in)) {}

ObservedCall::~ObservedCall() {
  while (entered_ > 0) attachments_[--entered_]->fail();
}

bool ObservedCall::needs_inputs() const {
  return std::ranges::any_of(attachments_, &Attachment::needs_inputs);
}

void ObservedCall::enter(const Tensors& inputs) {
  for (; entered_ < attachments_.size(); ++entered_) attachments_[entered_]->enter(module_, inputs);
}

void ObservedCall::leave(const Tensors& outputs) {
  try {
    while (entered_ > 0) attachments_[--entered_]->leave(outputs);
  } catch (...) {
    attachments_[entered_]->drop_inferred_calls();  // its hook has ended the Sequentials around it
    throw;
  }
}

}  // namespace detail
}  // namespace looptap
