#include "torch/hooks/attachment.hpp"

#include <ATen/SequenceNumber.h>

#include <algorithm>
#include <shared_mutex>

#include "torch/interpose/link_check.hpp"
#include "torch/interpose/observers.hpp"

namespace looptap {

constinit std::atomic<int> detail::hook_count{0};

namespace hooks {

namespace {

struct Attached {
  std::shared_mutex mutex;
  std::vector<std::shared_ptr<Attachment>> all;
};

Attached& attached() {
  static auto* const instance = new Attached;  // a static handle may be destroyed after any static
  return *instance;
}

void drop_inferred(std::vector<Frame>& stack) {
  while (!stack.empty() && stack.back().is_inferred) stack.pop_back();
}

}  // namespace

Attachment::Attachment(std::shared_ptr<const ModuleTree> tree, const ModuleFilter& filter,
                       bool sees_tensors)
    : tree_(std::move(tree)), sees_tensors_(sees_tensors) {
  if (tree_->is_eager()) interpose::check_linking();
  chosen_.reserve(tree_->nodes().size());
  for (const ModuleNode& node : tree_->nodes()) chosen_.push_back(!filter || filter(node) ? 1 : 0);
}

void Attachment::attach() {
  const std::scoped_lock lock(attached().mutex);
  attached().all.push_back(shared_from_this());
  ++detail::hook_count;
}

void Attachment::detach() noexcept {
  const std::scoped_lock lock(attached().mutex);
  if (std::exchange(is_for_user_, false)) --interpose::light_steps.module_hooks;
  detail::hook_count -= static_cast<int>(
      std::erase_if(attached().all, [this](const auto& other) { return other.get() == this; }));
}

HookHandle Attachment::attach_for_user() {
  if (std::ranges::count(chosen_, 1) == 0) throw Error("the filter passes no module of the model");
  is_for_user_ = true;
  ++interpose::light_steps.module_hooks;
  attach();
  return HookHandle(shared_from_this());
}

const ModuleNode* Attachment::wanted_node(const void* module, bool is_built_in) {
  const ModuleNode* node = is_listening() && wants_call() ? tree_->find(module) : nullptr;
  if (node == nullptr || !is_built_in) return node;
  const Stack& calls = stack();
  return calls.empty() || calls.back().node != node ? node : nullptr;
}

Attachment::Stack& Attachment::stack() {
  const std::thread::id thread = std::this_thread::get_id();
  if (thread == first_thread_) return first_stack_;
  const std::scoped_lock lock(mutex_);
  return stacks_[thread];
}

void Attachment::release_if_empty(const Stack& stack) {
  constexpr std::size_t threads_to_remember = 64;
  if (!stack.empty() || &stack == &first_stack_) return;
  const std::scoped_lock lock(mutex_);
  if (stacks_.size() > threads_to_remember) stacks_.erase(std::this_thread::get_id());
}

void Attachment::push(Stack& stack, const ModuleNode& node, const Tensors& inputs,
                      bool is_inferred) {
  Frame& frame = stack.emplace_back();
  const Frame* outer = stack.size() > 1 ? &frame - 1 : nullptr;
  frame.node = &node;
  frame.is_inferred = is_inferred;
  if (outer != nullptr) frame.caller = outer->is_inferred ? outer->caller : outer->node;
  if (sees_tensors_ && is_chosen(node)) frame.inputs = inputs;
  frame.first_autograd_node = at::sequence_number::peek();
  on_enter(frame, outer);
}

/// The child that a Sequential will call next, if its call starts with `node`.
const ModuleNode* Attachment::expected_child(const Frame& frame, const ModuleNode& node) const {
  const auto& children = frame.node->sequence;
  for (std::size_t i = frame.next_child; i < children.size(); ++i) {
    if (children[i]->begins_with(node)) return children[i];
    if (is_observable(*children[i])) break;  // a visible child cannot have been skipped
  }
  return nullptr;
}

/// Whether a call of `node` can be a part of the Sequential's.
bool Attachment::continues(const Frame& frame, const ModuleNode& node) const {
  return expected_child(frame, node) != nullptr ||
         (frame.node->descendants.contains(&node) && !frame.node->begins_with(node));
}

void Attachment::infer_sequentials(Stack& stack, const ModuleNode& node, const Tensors& inputs) {
  while (!stack.empty() && stack.back().is_inferred && !continues(stack.back(), node)) {
    stack.pop_back();
  }
  const ModuleNode* caller = stack.empty() ? nullptr : stack.back().node;
  const ModuleNode* outermost = caller != nullptr ? expected_child(stack.back(), node) : nullptr;
  if (outermost == nullptr) {
    outermost = &node;
    while (outermost->parent != nullptr && outermost->parent != caller &&
           outermost->parent->begins_with(node)) {
      outermost = outermost->parent;
    }
  }
  for (; outermost != &node; outermost = outermost->sequence.front()) {
    push(stack, *outermost, inputs, true);
  }
}

void Attachment::enter(const ModuleNode& node, const Tensors& inputs) {
  Stack& calls = stack();
  try {
    infer_sequentials(calls, node, inputs);
    push(calls, node, inputs, false);
  } catch (...) {
    calls.pop_back();  // the one whose hook threw
    drop_inferred_calls();
    throw;
  }
}

void Attachment::leave(const Tensors& outputs, bool was_inferred) {
  Stack& calls = stack();
  drop_inferred(calls);
  c10::SmallVector<Frame, 2> finished;
  // The last child of a Sequential ends the Sequential's call too.
  for (bool more = !calls.empty(); more;) {
    const ModuleNode* node = calls.back().node;
    if (!std::exchange(was_inferred, false)) node->has_fired.store(true, std::memory_order_relaxed);
    on_leave(calls.back(), outputs);
    if (sees_tensors_ && is_chosen(*node)) finished.push_back(std::move(calls.back()));
    calls.pop_back();
    if (calls.empty()) break;
    Frame& outer = calls.back();
    const auto& children = outer.node->sequence;
    const auto child = std::find(children.begin() + static_cast<std::ptrdiff_t>(outer.next_child),
                                 children.end(), node);
    if (child != children.end()) outer.next_child = child - children.begin() + 1;
    more = outer.is_inferred && outer.next_child == children.size();
  }
  release_if_empty(calls);
  // Only now, since a hook may throw or call modules itself.
  for (const Frame& frame : finished) on_call(frame, outputs);
}

void Attachment::fail() noexcept {
  Stack& calls = stack();
  drop_inferred(calls);
  if (!calls.empty()) calls.pop_back();  // TorchScript may end a call on another thread
  drop_inferred_calls();
}

void Attachment::drop_inferred_calls() {
  Stack& calls = stack();
  drop_inferred(calls);
  release_if_empty(calls);
}

void Attachment::tap(const std::string& name, const at::Tensor& tensor) {
  std::vector<std::pair<std::shared_ptr<Attachment>, const ModuleNode*>> listeners;
  bool is_inside = false;
  {
    const std::shared_lock lock(attached().mutex);
    for (const auto& each : attached().all) {
      if (!each->sees_tensors_ || !each->is_listening()) continue;
      const Stack& calls = each->stack();
      const ModuleNode* around =
          calls.empty() ? each->tree_->find(running_module) : calls.back().node;
      listeners.emplace_back(each, around);
      is_inside = is_inside || around != nullptr;
      each->release_if_empty(calls);
    }
  }
  // A tap inside one model goes only to that model's hooks.
  for (const auto& [listener, around] : listeners) {
    if ((around != nullptr) == is_inside) listener->on_tap(around, name, tensor);
  }
}

std::vector<std::string> Attachment::never_fired() const {
  std::vector<std::string> silent;
  for (const ModuleNode& node : tree_->nodes()) {
    if (is_chosen(node) && node.has_forward && !node.has_fired) silent.push_back(node.path);
  }
  return silent;
}

}  // namespace hooks

namespace detail {

ObservedCall::ObservedCall(const void* module, bool is_built_in)
    : module_(module), outer_module_(hooks::running_module), is_built_in_(is_built_in) {
  if (is_built_in) {
    interpose::before<&interpose::Observer::before_module>(module, nullptr, is_followed_);
  } else {
    interpose::before<&interpose::Observer::before_marked_module>(module, is_followed_);
  }
  find_observers();
}

ObservedCall::ObservedCall(const void* module, bool (*is_training)(const void*))
    : module_(module), outer_module_(hooks::running_module), is_built_in_(true) {
  interpose::before<&interpose::Observer::before_module>(module, is_training, is_followed_);
  find_observers();
}

void ObservedCall::find_observers() {
  if (interpose::is_light() &&
      interpose::light_steps.module_hooks.load(std::memory_order_relaxed) == 0) {
    using interpose::Observer;
    const auto is_spoilt = interpose::function_for<&Observer::is_spoilt>(
        static_cast<std::size_t>(interpose::Layer::values));
    if (is_spoilt != nullptr && !c10::GradMode::is_enabled()) is_spoilt_ = is_spoilt;
    hooks::running_module = module_;
    return;
  }
  const interpose::HookTime timed;
  const std::shared_lock lock(hooks::attached().mutex);
  for (const auto& attachment : hooks::attached().all) {
    if (const hooks::ModuleNode* node = attachment->wanted_node(module_, is_built_in_)) {
      observers_.push_back({attachment, node});
      needs_inputs_ = needs_inputs_ || attachment->sees_tensors();
    }
  }
  hooks::running_module = module_;  // only now, since the above may throw
}

bool ObservedCall::becomes_wanted(const at::Tensor& output) {
  if (is_spoilt_ == nullptr || !is_spoilt_(output)) return false;
  is_spoilt_ = nullptr;
  interpose::turn_full();
  if (!interpose::is_light()) find_observers();
  return is_wanted();
}

bool ObservedCall::becomes_wanted(const Tensors& outputs) {
  return std::ranges::any_of(outputs, [&](const auto& it) { return becomes_wanted(it.tensor); });
}

ObservedCall::~ObservedCall() {
  // TorchScript may end a call on another thread.
  if (hooks::running_module == module_) hooks::running_module = outer_module_;
  end_forward();
  while (entered_ > 0) observers_[--entered_].attachment->fail();
  if (is_followed_) interpose::after<&interpose::Observer::after_module>(!is_built_in_);
}

void ObservedCall::end_forward() const {
  if (is_followed_ && (!is_built_in_ || !interpose::is_light()))
    interpose::after<&interpose::Observer::after_forward>(module_, !is_built_in_);
}

void ObservedCall::enter(const Tensors& inputs) {
  const interpose::HookTime timed;
  for (; entered_ < observers_.size(); ++entered_) {
    observers_[entered_].attachment->enter(*observers_[entered_].node, inputs);
  }
}

void ObservedCall::leave(const Tensors& outputs) {
  const interpose::HookTime timed;
  end_forward();
  try {
    while (entered_ > 0) observers_[--entered_].attachment->leave(outputs);
  } catch (...) {
    // The exception also ends the calls of the Sequentials around this module.
    observers_[entered_].attachment->drop_inferred_calls();
    throw;
  }
}

}  // namespace detail
}  // namespace looptap
