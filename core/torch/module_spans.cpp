#include "module_spans.hpp"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/engine.h>

#include <algorithm>

namespace looptap::hooks {

/// LibTorch's callback before each autograd node. It is installed only while there is a use for it.
class ModuleSpans::BackwardWatcher {
 public:
  static void acquire() {
    const std::scoped_lock lock(mutex);
    if (users++ > 0) return;
    handle = at::addGlobalCallback(
        at::RecordFunctionCallback(before_node).scopes({at::RecordScope::BACKWARD_FUNCTION}));
  }

  static void release() {
    const std::scoped_lock lock(mutex);
    if (--users == 0) at::removeCallback(handle);
  }

 private:
  static std::unique_ptr<at::ObserverContext> before_node(const at::RecordFunction& node) {
    if (node.seqNr() < 0) return nullptr;  // AccumulateGrad, which stays in the span before it
    for (const auto& attachment : Attachment::all()) {
      const auto spans = std::dynamic_pointer_cast<ModuleSpans>(attachment);
      if (!spans || !spans->on_autograd_node(node.forwardThreadId(), node.seqNr())) continue;
      try {
        torch::autograd::Engine::get_default_engine().queue_callback([weak = std::weak_ptr(spans)] {
          if (const auto alive = weak.lock()) alive->end_backward();
        });
      } catch (const c10::Error&) {  // the node was called by hand, outside any backward pass
        spans->end_backward();
      }
    }
    return nullptr;
  }

  static inline std::mutex mutex;
  static inline int users = 0;
  static inline at::CallbackHandle handle = 0;
};

ModuleSpans::ModuleSpans(const Run& run, torch::nn::Module& model, const std::string& model_name)
    : Attachment(model, {}), run_(run) {
  for (const ModuleNode& node : tree().nodes()) {
    const std::string path =
        model_name + (model_name.empty() || node.path.empty() ? "" : ".") + node.path;
    const std::string label = path.empty() ? node.type : path + " (" + node.type + ")";
    names_.push_back({label, "forward/" + label, "backward/" + label});
  }
}

ModuleSpans::~ModuleSpans() {
  if (is_watching_backward_) BackwardWatcher::release();
}

void ModuleSpans::on_enter(Frame& frame) {
  frame.first_autograd_node = at::sequence_number::peek();
  if (frame.is_inferred && !frame.node->is_observable()) return;  // the span might never end
  frame.span = run_.span(names_[frame.node->index].forward, "module");
}

void ModuleSpans::on_leave(Frame& frame) {
  constexpr std::size_t max_calls = 1 << 20;  // in case the step never ends
  frame.span.end();
  const Call call{frame.first_autograd_node, at::sequence_number::peek(), frame.node};
  if (call.first == call.end) return;
  const std::scoped_lock lock(mutex_);
  if (++call_count_ <= max_calls) calls_[at::RecordFunction::currentThreadId()].push_back(call);
  if (!std::exchange(is_watching_backward_, true)) BackwardWatcher::acquire();
}

bool ModuleSpans::on_autograd_node(std::uint64_t forward_thread, std::uint64_t number) {
  const std::scoped_lock lock(mutex_);
  const auto holds_node = [&](const Call& call) {
    return call.first <= number && number < call.end;
  };
  std::vector<OpenCall>& open = open_[std::this_thread::get_id()];
  while (!open.empty() && !holds_node(open.back().call)) open.pop_back();
  const bool was_idle = open.empty();

  // The calls around the node end after it, innermost first, up to the one that is open already.
  const std::vector<Call>& calls = calls_[forward_thread];
  std::vector<Call> entered;
  for (auto call = std::ranges::upper_bound(calls, number, {}, &Call::end); call != calls.end();
       ++call) {
    if (!holds_node(*call)) continue;
    if (!was_idle && call->node == open.back().call.node && call->end == open.back().call.end)
      break;
    entered.push_back(*call);
    if (call->node->parent == nullptr) break;
  }
  for (auto call = entered.rbegin(); call != entered.rend(); ++call) {
    open.push_back({*call, run_.span(names_[call->node->index].backward, "module")});
  }
  return was_idle && !open.empty();
}

void ModuleSpans::end_backward() {
  const std::scoped_lock lock(mutex_);
  for (auto& [thread, open] : open_) {
    while (!open.empty()) open.pop_back();
  }
  open_.clear();
}

void ModuleSpans::end_step() {
  drop_inferred_calls();
  end_backward();  // a backward pass that threw has not done so
  const std::scoped_lock lock(mutex_);
  calls_.clear();
  call_count_ = 0;
  if (!run_.is_recording() && std::exchange(is_watching_backward_, false))
    BackwardWatcher::release();
}

std::string ModuleSpans::report() const {
  constexpr std::size_t most = 12;
  const std::vector<const ModuleNode*> silent = never_fired();
  const bool saw_any =
      std::ranges::any_of(tree().nodes(), [](auto& node) { return node.has_fired.load(); });
  if (silent.empty() || !saw_any) return "";
  std::string text = "these modules have no spans: ";
  for (std::size_t i = 0; i < std::min(silent.size(), most); ++i) {
    text += (i == 0 ? "" : ", ") + names_[silent[i]->index].label;
  }
  if (silent.size() > most) text += " and " + std::to_string(silent.size() - most) + " more";
  return text + ". Either they did not run, or their forward needs a LOOPTAP_FORWARD line";
}

}  // namespace looptap::hooks
