// Backward spans hang on two hooks for each call. A RecordFunction callback would be simpler, but
// makes LibTorch rebuild its callback tables at every node, which costs several times as much.
#include "module_spans.hpp"

#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>

namespace looptap::hooks {
namespace {

namespace autograd = torch::autograd;

struct CallHook {
  std::weak_ptr<ModuleSpans> spans;
  std::shared_ptr<const TimedCall> call;
};

struct BeginsSpan final : autograd::FunctionPreHook, CallHook {
  explicit BeginsSpan(CallHook hook) : CallHook(std::move(hook)) {}
  autograd::variable_list operator()(const autograd::variable_list& gradients) override {
    if (const auto alive = spans.lock()) alive->begin_backward(call);
    return gradients;
  }
};

struct EndsSpan final : autograd::FunctionPostHook, CallHook {
  explicit EndsSpan(CallHook hook) : CallHook(std::move(hook)) {}
  autograd::variable_list operator()(const autograd::variable_list& results,
                                     const autograd::variable_list& /*gradients*/) override {
    if (const auto alive = spans.lock()) alive->end_backward(*call);
    return results;
  }
};

/// The autograd nodes that one call made.
class OwnNodes {
 public:
  explicit OwnNodes(std::uint64_t first)
      : first_(first), seen_(at::sequence_number::peek() - first) {}

  /// False if it is not one of them, or has been added.
  bool add(autograd::Node* node) {
    const std::uint64_t place = node != nullptr ? node->sequence_nr() - first_ : seen_.size();
    if (place >= seen_.size() || seen_[place]) return false;
    seen_[place] = true;
    found_.push_back(node);
    return true;
  }

  /// Of all that those added lead to, the one that runs last; or null.
  autograd::Node* find_last_to_run() {
    for (std::size_t i = 0; i < found_.size(); ++i) {  // it grows meanwhile
      for (const autograd::Edge& edge : found_[i]->next_edges()) add(edge.function.get());
    }
    const auto last =
        std::ranges::min_element(found_, {}, [](auto* node) { return node->sequence_nr(); });
    return last != found_.end() ? *last : nullptr;
  }

 private:
  std::uint64_t first_;
  std::vector<bool> seen_;
  std::vector<autograd::Node*> found_;
};

}  // namespace

ModuleSpans::ModuleSpans(const Run& run, torch::nn::Module& model, const std::string& model_name)
    : Attachment(model, {}), run_(run) {
  for (const ModuleNode& node : tree().nodes()) {
    const std::string path =
        model_name + (model_name.empty() || node.path.empty() ? "" : ".") + node.path;
    names_.emplace_back(path.empty() ? node.type : path + " (" + node.type + ")");
  }
}

void ModuleSpans::on_enter(Frame& frame, const Frame* caller) {
  frame.timed = std::make_shared<const TimedCall>(TimedCall{
      frame.node, caller != nullptr ? caller->timed : nullptr, at::sequence_number::peek()});
  if (frame.is_inferred && !frame.node->is_observable()) return;  // the span might never end
  frame.span = detail::span_at(run_, names_[frame.node->index].forward_site);
}

void ModuleSpans::on_leave(Frame& frame, const Tensors& outputs) {
  frame.span.end();
  if (at::sequence_number::peek() == frame.timed->first_autograd_node) return;
  const CallHook hook{weak_self(), frame.timed};
  OwnNodes nodes(frame.timed->first_autograd_node);
  for (const IndexedTensor& output : outputs) {
    autograd::Node* node = output.tensor.grad_fn().get();
    if (nodes.add(node)) node->add_pre_hook(std::make_unique<BeginsSpan>(hook));
  }
  if (autograd::Node* last = nodes.find_last_to_run()) {
    last->add_post_hook(std::make_unique<EndsSpan>(hook));
  }
}

void ModuleSpans::open_with_callers(std::vector<OpenCall>& open,
                                    const std::shared_ptr<const TimedCall>& call) {
  if (call == nullptr || std::ranges::find(open, call, &OpenCall::call) != open.end()) {
    // Those inside it are over, though the node that would have said so did not run.
    while (!open.empty() && open.back().call != call) open.pop_back();
    return;
  }
  open_with_callers(open, call->caller);
  open.push_back({call, detail::span_at(run_, names_[call->node->index].backward_site)});
}

void ModuleSpans::begin_backward(const std::shared_ptr<const TimedCall>& call) {
  std::unique_lock lock(mutex_);
  const bool is_first = open_.empty();
  std::vector<OpenCall>& open = open_[std::this_thread::get_id()];
  if (std::ranges::find(open, call, &OpenCall::call) == open.end()) open_with_callers(open, call);
  lock.unlock();
  if (!is_first) return;
  autograd::Engine::get_default_engine().queue_callback([weak = weak_self()] {
    if (const auto alive = weak.lock()) alive->end_all_backward();
  });
}

void ModuleSpans::end_backward(const TimedCall& call) {
  const std::scoped_lock lock(mutex_);
  const auto mine = open_.find(std::this_thread::get_id());
  if (mine == open_.end()) return;
  const auto is_it = [&](const OpenCall& each) { return each.call.get() == &call; };
  while (std::ranges::any_of(mine->second, is_it)) mine->second.pop_back();
}

void ModuleSpans::end_all_backward() {
  const std::scoped_lock lock(mutex_);
  for (auto& [thread, open] : open_) {
    while (!open.empty()) open.pop_back();
  }
  open_.clear();
}

void ModuleSpans::end_step() {
  drop_inferred_calls();
  end_all_backward();  // a backward pass that threw has not done so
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
