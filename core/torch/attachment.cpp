#include "attachment.hpp"

#include <algorithm>
#include <shared_mutex>

#include "interpose/link_check.hpp"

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

/// The child that a Sequential will call next, if its call starts with `node`.
const ModuleNode* expected_child(const Frame& frame, const ModuleNode& node) {
  const auto& children = frame.node->sequence;
  for (std::size_t i = frame.next_child; i < children.size(); ++i) {
    if (children[i]->begins_with(node)) return children[i];
    if (children[i]->is_observable()) break;  // only those that cannot be seen may have been passed
  }
  return nullptr;
}

/// Whether a call of `node` can be a part of the Sequential's.
bool continues(const Frame& frame, const ModuleNode& node) {
  return expected_child(frame, node) != nullptr ||
         (frame.node->descendants.contains(&node) && !frame.node->begins_with(node));
}

void drop_inferred(std::vector<Frame>& stack) {
  while (!stack.empty() && stack.back().is_inferred) stack.pop_back();
}

}  // namespace

Attachment::Attachment(torch::nn::Module& model, const ModuleFilter& filter)
    : tree_(model, filter) {
  check_linking();
}

void Attachment::attach() {
  const std::scoped_lock lock(attached().mutex);
  attached().all.push_back(shared_from_this());
  ++detail::hook_count;
}

void Attachment::detach() noexcept {
  const std::scoped_lock lock(attached().mutex);
  detail::hook_count -= static_cast<int>(
      std::erase_if(attached().all, [this](const auto& other) { return other.get() == this; }));
}

std::vector<std::shared_ptr<Attachment>> Attachment::all() {
  const std::shared_lock lock(attached().mutex);
  return attached().all;
}

std::vector<std::shared_ptr<Attachment>> Attachment::wanting(const torch::nn::Module* module,
                                                             bool is_built_in) {
  std::vector<std::shared_ptr<Attachment>> found;
  const std::shared_lock lock(attached().mutex);
  for (const auto& attachment : attached().all) {
    const ModuleNode* node = attachment->is_listening() ? attachment->tree_.find(module) : nullptr;
    if (node == nullptr) continue;
    const Stack* stack = is_built_in ? attachment->find_stack() : nullptr;
    if (stack == nullptr || stack->back().node != node) found.push_back(attachment);
  }
  return found;
}

Attachment::Stack* Attachment::find_stack() {
  const std::scoped_lock lock(mutex_);
  const auto found = stacks_.find(std::this_thread::get_id());
  return found != stacks_.end() && !found->second.empty() ? &found->second : nullptr;
}

Attachment::Stack& Attachment::make_stack() {
  const std::scoped_lock lock(mutex_);
  return stacks_[std::this_thread::get_id()];
}

void Attachment::release_if_empty(const Stack& stack) {
  constexpr std::size_t threads_to_remember = 64;
  if (!stack.empty()) return;
  const std::scoped_lock lock(mutex_);
  if (stacks_.size() > threads_to_remember) stacks_.erase(std::this_thread::get_id());
}

void Attachment::push(Stack& stack, const ModuleNode& node, const Tensors& inputs,
                      bool is_inferred) {
  stack.push_back({&node, needs_inputs() ? inputs : Tensors(), is_inferred});
  on_enter(stack.back(), stack.size() > 1 ? &stack[stack.size() - 2] : nullptr);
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

void Attachment::enter(const torch::nn::Module* module, const Tensors& inputs) {
  Stack& stack = make_stack();
  const ModuleNode& node = *tree_.find(module);
  infer_sequentials(stack, node, inputs);
  push(stack, node, inputs, false);
}

void Attachment::leave(const Tensors& outputs) {
  Stack& stack = make_stack();
  drop_inferred(stack);
  std::vector<Frame> finished;
  // The last child of a Sequential ends the Sequential's call too.
  for (bool more = true; more;) {
    const ModuleNode* node = stack.back().node;
    node->has_fired.store(true, std::memory_order_relaxed);
    on_leave(stack.back(), outputs);
    if (node->is_chosen && needs_inputs()) finished.push_back(std::move(stack.back()));
    stack.pop_back();
    if (stack.empty()) break;
    Frame& caller = stack.back();
    const auto& children = caller.node->sequence;
    const auto child = std::find(children.begin() + static_cast<std::ptrdiff_t>(caller.next_child),
                                 children.end(), node);
    if (child != children.end()) caller.next_child = child - children.begin() + 1;
    more = caller.is_inferred && caller.next_child == children.size();
  }
  release_if_empty(stack);
  // Only now, since a hook may throw or call modules itself.
  for (const Frame& frame : finished) {
    on_call({frame.node->path, frame.node->type, frame.inputs, outputs});
  }
}

void Attachment::fail() noexcept {
  Stack& stack = make_stack();
  drop_inferred(stack);
  stack.pop_back();
  drop_inferred_calls();
}

void Attachment::drop_inferred_calls() {
  if (Stack* stack = find_stack()) {
    drop_inferred(*stack);
    release_if_empty(*stack);
  }
}

bool Attachment::is_in_a_call() { return find_stack() != nullptr; }

void Attachment::tap(const std::string& name, const at::Tensor& tensor) {
  const Stack* stack = find_stack();
  const ModuleNode& around = stack != nullptr ? *stack->back().node : tree_.nodes().front();
  if (!around.is_chosen) return;
  on_call({around.path.empty() ? name : around.path + "." + name, "tap", {}, {{"", tensor}}});
}

std::vector<const ModuleNode*> Attachment::never_fired() const {
  std::vector<const ModuleNode*> silent;
  for (const ModuleNode& node : tree_.nodes()) {
    if (node.is_chosen && node.has_forward && !node.has_fired) silent.push_back(&node);
  }
  return silent;
}

}  // namespace hooks
}  // namespace looptap
