// Backward spans come from two autograd hooks for each call. A RecordFunction callback would be
// simpler, but makes LibTorch rebuild its callback tables at every node, which costs several times
// as much.
#include "torch/hooks/module_timer.hpp"

#include <algorithm>

#include "torch/device/accelerator.hpp"
#include "torch/hooks/autograd.hpp"

namespace looptap::hooks {
namespace {

namespace autograd = torch::autograd;

struct CallHook {
  std::weak_ptr<Attachment> timer;
  const ModuleTimer* address;
  std::shared_ptr<const TimedCall> call;
};

struct BeginsTiming final : ObservingHook<autograd::FunctionPreHook>, CallHook {
  explicit BeginsTiming(CallHook hook) : CallHook(std::move(hook)) {}
  autograd::variable_list operator()(const autograd::variable_list& gradients) override {
    if (const auto alive = timer.lock()) static_cast<ModuleTimer&>(*alive).begin_backward(call);
    return gradients;
  }
};

struct EndsTiming final : ObservingHook<autograd::FunctionPostHook>, CallHook {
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
  if (frame.is_inferred && !is_observable(*frame.node)) return;  // it might never end
  frame.timing = start(*frame.timed, false);
}

void ModuleTimer::on_leave(Frame& frame, const Tensors& outputs) {
  {
    const device::Untimed elsewhere(std::ranges::any_of(
        outputs, [](const IndexedTensor& it) { return device::is_untimed(it.tensor.device()); }));
    frame.timing = {};
  }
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

std::vector<ModuleTimer::OpenCall>* ModuleTimer::find_open(int pass) {
  const auto found = std::ranges::find_if(open_, [&](const OpenCalls& each) {
    return each.pass == pass && each.thread == std::this_thread::get_id();
  });
  return found != open_.end() ? &found->calls : nullptr;
}

void ModuleTimer::open_with_outer(std::vector<OpenCall>& open,
                                  const std::shared_ptr<const TimedCall>& call) {
  if (call == nullptr || std::ranges::find(open, call, &OpenCall::call) != open.end()) {
    // The calls inside it have ended too, although the nodes with their end hooks did not run.
    while (!open.empty() && open.back().call != call) open.pop_back();
    return;
  }
  open_with_outer(open, call->outer);
  open.push_back({call, start(*call, true)});
}

void ModuleTimer::begin_backward(const std::shared_ptr<const TimedCall>& call) {
  const int pass = autograd::get_current_graph_task_id();
  std::unique_lock lock(open_mutex_);
  const bool is_new_pass = std::ranges::count(open_, pass, &OpenCalls::pass) == 0;
  std::vector<OpenCall>* open = find_open(pass);
  if (open == nullptr)
    open = &open_.emplace_back(OpenCalls{pass, std::this_thread::get_id()}).calls;
  if (std::ranges::find(*open, call, &OpenCall::call) == open->end()) open_with_outer(*open, call);
  lock.unlock();
  if (!is_new_pass) return;
  at_end_of_pass([weak = weak_from_this(), pass](bool /*has_succeeded*/) {
    if (const auto alive = weak.lock()) static_cast<ModuleTimer&>(*alive).end_pass(pass);
  });
}

void ModuleTimer::end_backward(const TimedCall& call) {
  const std::scoped_lock lock(open_mutex_);
  std::vector<OpenCall>* open = find_open(autograd::get_current_graph_task_id());
  const auto is_it = [&](const OpenCall& each) { return each.call.get() == &call; };
  while (open != nullptr && std::ranges::any_of(*open, is_it)) open->pop_back();
}

void ModuleTimer::end_pass(int pass) {
  const std::scoped_lock lock(open_mutex_);
  for (OpenCalls& each : open_) {
    while (each.pass == pass && !each.calls.empty()) each.calls.pop_back();  // innermost first
  }
  std::erase_if(open_, [&](const OpenCalls& each) { return each.pass == pass; });
}

}  // namespace looptap::hooks
