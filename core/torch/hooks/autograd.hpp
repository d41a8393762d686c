// What the hooks on a backward pass need of autograd.
#pragma once

#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

namespace looptap::hooks {

/// An autograd hook that changes nothing, so that a compiled backward pass can leave it out. By
/// default, the compiler refuses a graph with a hook that it does not know.
template <class Hook>
struct ObservingHook : Hook {
  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& /*args*/) const override {}
};

/// From an autograd hook: calls `action(true)` when the running backward pass ends, or
/// `action(false)` if it throws. Only the first may throw in turn.
template <class Action>
void at_end_of_pass(Action action) {
  // A pass that throws skips its callbacks, but it does destroy them.
  struct Once {
    explicit Once(Action given) : action(std::move(given)) {}
    Once(const Once&) = delete;
    Once& operator=(const Once&) = delete;
    ~Once() {
      if (!has_run) action(false);
    }
    Action action;
    bool has_run = false;
  };
  torch::autograd::Engine::get_default_engine().queue_callback(
      [once = std::make_shared<Once>(std::move(action))] {
        once->has_run = true;
        once->action(true);
      });
}

/// The autograd nodes that one call made, and that its outputs depend on.
class OwnNodes {
 public:
  /// Make it at the end of the call, on the thread that ran it.
  explicit OwnNodes(std::uint64_t first)
      : first_(first), seen_(at::sequence_number::peek() - first, false) {}

  bool owns(const torch::autograd::Node* node) const {
    return node != nullptr && node->sequence_nr() - first_ < seen_.size();
  }

  /// Returns false if the call did not make the node, or it was added before.
  bool add(torch::autograd::Node* node) {
    if (!owns(node) || std::exchange(seen_[node->sequence_nr() - first_], true)) return false;
    found_.push_back(node);
    return true;
  }

  /// The nodes that were added, and all of the call's nodes that they lead to.
  c10::ArrayRef<torch::autograd::Node*> walk() {
    for (std::size_t i = 0; i < found_.size(); ++i) {  // it grows meanwhile
      for (const torch::autograd::Edge& edge : found_[i]->next_edges()) add(edge.function.get());
    }
    return found_;
  }

 private:
  std::uint64_t first_;
  c10::SmallVector<bool, 64> seen_;
  c10::SmallVector<torch::autograd::Node*, 16> found_;
};

}  // namespace looptap::hooks
