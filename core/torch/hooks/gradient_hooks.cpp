#include "torch/hooks/gradient_hooks.hpp"

#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>

#include "torch/hooks/autograd.hpp"

namespace looptap::hooks {
namespace {

using torch::autograd::Edge;
using torch::autograd::Node;
using torch::autograd::variable_list;

/// Where one gradient is to be reported.
struct Recipient {
  std::weak_ptr<Attachment> events;
  CallName call;
  std::string name;
  std::uint32_t moment;

  void report(const at::Tensor& gradient) const {
    const std::shared_ptr<Attachment> alive = events.lock();
    if (!alive) return;
    auto& target = static_cast<ModuleEvents&>(*alive);
    target.note_backward_pass();
    send(target.hook(), moment, call, name.c_str(), &gradient);
  }
};

/// All of the gradient that reaches one tensor.
struct WholeGradient final : ObservingHook<torch::autograd::FunctionPreHook> {
  WholeGradient(Recipient to, std::size_t output) : recipient(std::move(to)), slot(output) {}
  variable_list operator()(const variable_list& gradients) override {
    recipient.report(gradients[slot]);
    return gradients;
  }

  Recipient recipient;
  std::size_t slot;
};

/// Sums what the call's own nodes send along the edge of one input.
struct Share {
  Recipient recipient;
  c10::SmallVector<const Node*, 2> senders{};  // only compared; one for each edge
  std::optional<at::DimVector> shape{};        // if the edge is that of the view's base

  std::mutex mutex{};
  int pass = -1;
  std::ptrdiff_t missing = 0;
  at::Tensor sum{};

  void add(const at::Tensor& part) {
    if (senders.size() == 1 && !shape) {
      recipient.report(part);
      return;
    }
    const at::NoGradGuard no_grad;
    std::unique_lock lock(mutex);
    const int now = torch::autograd::get_current_graph_task_id();
    if (std::exchange(pass, now) != now) {
      // Nodes that lead only to unused outputs will not run.
      const auto& reached = *torch::autograd::get_current_graph_task_nodes_in_graph();
      missing = std::ranges::count_if(
          senders, [&](const Node* node) { return reached.contains(const_cast<Node*>(node)); });
      sum.reset();
    }
    if (part.defined()) sum = sum.defined() ? sum.add(part) : part;
    if (--missing > 0) return;
    const at::Tensor whole = std::exchange(sum, {});
    lock.unlock();
    recipient.report(shape && whole.defined() ? whole.reshape(*shape) : whole);
  }
};

struct SendsShare final : ObservingHook<torch::autograd::FunctionPostHook> {
  SendsShare(std::shared_ptr<Share> of, std::size_t edge) : share(std::move(of)), slot(edge) {}
  variable_list operator()(const variable_list& results, const variable_list& /*given*/) override {
    share->add(results[slot]);
    return results;
  }

  std::shared_ptr<Share> share;
  std::size_t slot;
};

/// Hooks a tensor's whole gradient. It skips a leaf, whose node outlives the step and would gain a
/// hook in every step.
void hook_whole(const at::Tensor& tensor, Recipient recipient) {
  Node* node = tensor.grad_fn().get();
  if (node == nullptr) return;
  // Going backward, a call comes before those inside it, and its outputs before its inputs.
  auto& hooks = node->pre_hooks();
  hooks.insert(hooks.begin(),
               std::make_unique<WholeGradient>(std::move(recipient), tensor.output_nr()));
}

bool is_whole_view(const at::Tensor& tensor) {
  if (!tensor.is_view() || tensor.layout() != at::kStrided || tensor.is_nested()) return false;
  const at::TensorBase& base = tensor._base();
  return tensor.is_contiguous() && base.is_contiguous() && tensor.numel() == base.numel() &&
         tensor.dtype() == base.dtype();
}

void hook_share(Recipient recipient, const at::Tensor& input, const Frame::InputEdge& before,
                c10::ArrayRef<Node*> nodes) {
  // Changing a view in place records the change on its base, and the view's own node never runs.
  const bool via_base = before.base_edge.is_valid() && input._version() != before.version;
  const Edge& edge = via_base ? before.base_edge : before.edge;
  const auto share = std::make_shared<Share>(std::move(recipient));
  if (via_base) share->shape = input.sizes();
  for (Node* node : nodes) {
    for (std::size_t slot = 0; slot < node->num_outputs(); ++slot) {
      if (node->next_edge(slot) != edge) continue;
      share->senders.push_back(node);
      node->add_post_hook(std::make_unique<SendsShare>(share, slot));
    }
  }
}

}  // namespace

void note_input_edges(Frame& frame) {
  if (!at::GradMode::is_enabled()) return;
  for (std::size_t i = 0; i < frame.inputs.size(); ++i) {
    const at::Tensor& input = frame.inputs[i].tensor;
    // If one tensor is passed as several arguments, the graph cannot tell them apart, so the first
    // gets the whole gradient.
    const auto is_same = [&](const auto& seen) {
      return frame.inputs[seen.input].tensor.is_same(input);
    };
    if (!input.requires_grad() || input.is_inference() ||
        std::ranges::any_of(frame.input_edges, is_same)) {
      continue;
    }
    using torch::autograd::impl::gradient_edge;
    frame.input_edges.push_back(
        {i, input._version(), gradient_edge(input),
         is_whole_view(input) ? gradient_edge(at::Tensor(input._base())) : Edge()});
  }
}

void hook_gradients(ModuleEvents& events, const CallName& call, const Frame& frame,
                    const Tensors& outputs) {
  const bool wants_outputs = events.hook().wants(LOOPTAP_ON_OUTPUT_GRADIENT);
  if (!wants_outputs && frame.input_edges.empty()) return;
  OwnNodes nodes(frame.first_autograd_node);
  for (const auto& [index, output] : outputs) {
    Node* node = output.grad_fn().get();
    nodes.add(node);
    if (wants_outputs && nodes.owns(node)) {
      hook_whole(output, {events.weak_from_this(), call, index, LOOPTAP_ON_OUTPUT_GRADIENT});
    }
  }
  if (frame.input_edges.empty()) return;
  const c10::ArrayRef<Node*> all = nodes.walk();
  for (const Frame::InputEdge& before : frame.input_edges) {
    const IndexedTensor& input = frame.inputs[before.input];
    Recipient recipient{events.weak_from_this(), call, input.index, LOOPTAP_ON_INPUT_GRADIENT};
    const auto is_input = [&](const IndexedTensor& output) {
      return output.tensor.is_same(input.tensor);
    };
    if (input.tensor._version() == before.version && std::ranges::any_of(outputs, is_input)) {
      hook_whole(input.tensor, std::move(recipient));
    } else {
      hook_share(std::move(recipient), input.tensor, before, all);
    }
  }
}

void hook_tap_gradient(ModuleEvents& events, const CallName& call, const at::Tensor& tensor) {
  if (!at::GradMode::is_enabled()) return;
  if (events.hook().wants(LOOPTAP_ON_INPUT_GRADIENT)) {
    hook_whole(tensor, {events.weak_from_this(), call, "0", LOOPTAP_ON_INPUT_GRADIENT});
  }
  if (events.hook().wants(LOOPTAP_ON_OUTPUT_GRADIENT)) {
    hook_whole(tensor, {events.weak_from_this(), call, "", LOOPTAP_ON_OUTPUT_GRADIENT});
  }
}

}  // namespace looptap::hooks
