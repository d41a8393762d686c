// Backward times hang on two hooks for each call. A RecordFunction callback would be simpler, but
// makes LibTorch rebuild its callback tables at every node, which costs several times as much.
#include "torch/hooks/module_timer.hpp"

#include <torch/csrc/autograd/engine.h>

#include <algorithm>

#include "torch/hooks/own_nodes.hpp"

namespace looptap::hooks {
namespace {

namespace autograd = torch::autograd;

struct CallHook {
  std::weak_ptr<Attachment> timer;
  const ModuleTimer* address;
  std::shared_ptr<const TimedCall> call;
};

struct BeginsTiming final : autograd::FunctionPreHook, CallHook {
  explicit BeginsTiming(CallHook hook) : CallHook(std::move(hook)) {}
  autograd::variable_list operator()(const autograd::variable_list& gradients) override {
    if (const auto alive = timer.lock()) static_cast<ModuleTimer&>(*alive).begin_backward(call);
    return gradients;
  }
};

struct EndsTiming final : autograd::FunctionPostHook, CallHook {
  explicit EndsTiming(CallHook hook) : CallHook(std::move(hook)) {}
  autograd::variable_list operator()(const autograd::variable_list& results,
                                     const autograd::variable_list& /*gradients*/) override {
    if (const auto alive = timer.lock()) static_cast<ModuleTimer&>(*alive).end_backward(*call);
    return results;
  }
};

/// The hook that a call inside this one has put on the same node, which can serve both.
template <class Hook, class Hooks>
Hook* find_inner(const Hooks& hooks, const ModuleTimer* timer) {
  for (const auto& each : hooks) {
    const auto& hook = *each;
    if (typeid(hook) != typeid(Hook)) continue;
    if (auto* ours = static_cast<Hook*>(each.get()); ours->address == timer) return ours;
  }
  return nullptr;
}

}  // namespace

void ModuleTimer::on_enter(Frame& frame, const Frame* outer) {
  frame.timed = std::make_shared<const TimedCall>(
      TimedCall{frame.node, outer != nullptr ? outer->timed : nullptr});
  if (frame.is_inferred && !frame.node->is_observable()) return;  // it might never end
  frame.timing = start(*frame.timed, false);
}

void ModuleTimer::on_leave(Frame& frame, const Tensors& outputs) {
  frame.timing = {};
  if (at::sequence_number::peek() == frame.first_autograd_node) return;
  const auto hook = [&] { return CallHook{weak_from_this(), this, frame.timed}; };
  OwnNodes nodes(frame.first_autograd_node);
  for (const IndexedTensor& output : outputs) {
    autograd::Node* node = output.tensor.grad_fn().get();
    if (nodes.add(node) && find_inner<BeginsTiming>(node->pre_hooks(), this) == nullptr) {
      node->add_pre_hook(std::make_unique<BeginsTiming>(hook()));
    }
  }
  const auto all = nodes.walk();
  if (all.empty()) return;
  autograd::Node* last = std::ranges::min(all, {}, [](auto* node) { return node->sequence_nr(); });
  if (auto* inner = find_inner<EndsTiming>(last->post_hooks(), this)) {
    inner->call = frame.timed;
  } else {
    last->add_post_hook(std::make_unique<EndsTiming>(hook()));
  }
}

std::vector<ModuleTimer::OpenCall>& ModuleTimer::open_on_this_thread() {
  const std::thread::id thread = std::this_thread::get_id();
  const auto found = std::ranges::find(open_, thread, &OpenCalls::thread);
  return found != open_.end() ? found->calls : open_.emplace_back(OpenCalls{thread}).calls;
}

void ModuleTimer::open_with_outer(std::vector<OpenCall>& open,
                                  const std::shared_ptr<const TimedCall>& call) {
  if (call == nullptr || std::ranges::find(open, call, &OpenCall::call) != open.end()) {
    // Those inside it are over, though the node that would have said so did not run.
    while (!open.empty() && open.back().call != call) open.pop_back();
    return;
  }
  open_with_outer(open, call->outer);
  open.push_back({call, start(*call, true)});
}

void ModuleTimer::begin_backward(const std::shared_ptr<const TimedCall>& call) {
  std::unique_lock lock(open_mutex_);
  const bool is_first = !std::exchange(is_in_backward_, true);
  std::vector<OpenCall>& open = open_on_this_thread();
  if (std::ranges::find(open, call, &OpenCall::call) == open.end()) open_with_outer(open, call);
  lock.unlock();
  if (!is_first) return;
  autograd::Engine::get_default_engine().queue_callback([weak = weak_from_this()] {
    if (const auto alive = weak.lock()) static_cast<ModuleTimer&>(*alive).end_all_backward();
  });
}

void ModuleTimer::end_backward(const TimedCall& call) {
  const std::scoped_lock lock(open_mutex_);
  std::vector<OpenCall>& open = open_on_this_thread();
  const auto is_it = [&](const OpenCall& each) { return each.call.get() == &call; };
  while (std::ranges::any_of(open, is_it)) open.pop_back();
}

void ModuleTimer::end_all_backward() {
  constexpr std::size_t threads_to_remember = 64;
  const std::scoped_lock lock(open_mutex_);
  if (!std::exchange(is_in_backward_, false)) return;
  for (auto& [thread, open] : open_) {
    while (!open.empty()) open.pop_back();
  }
  if (open_.size() > threads_to_remember) open_.clear();
}

void ModuleTimer::end_step() {
  drop_inferred_calls();
  end_all_backward();
}

}  // namespace looptap::hooks
