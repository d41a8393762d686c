#pragma once

#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/function.h>

namespace looptap::hooks {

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
