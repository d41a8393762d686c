#include "torch/tensors/graph.hpp"

#include <c10/util/flat_hash_map.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

namespace looptap {

const at::Tensor* leaf_of(const torch::autograd::Node* node) {
  if (node == nullptr || node->sequence_nr() != UINT64_MAX) return nullptr;
  const auto* accumulator = dynamic_cast<const torch::autograd::AccumulateGrad*>(node);
  return accumulator != nullptr ? &accumulator->variable : nullptr;
}

std::vector<at::Tensor> leaves_under(at::TensorList roots, std::vector<std::uint64_t>* nodes) {
  std::vector<at::Tensor> leaves;
  std::vector<const torch::autograd::Node*> pending;
  ska::flat_hash_set<const torch::autograd::Node*> seen;
  const auto add = [&](const torch::autograd::Node* node) {
    if (node != nullptr && seen.insert(node).second) pending.push_back(node);
  };
  for (const at::Tensor& root : roots) add(root.defined() ? root.grad_fn().get() : nullptr);
  while (!pending.empty()) {
    const torch::autograd::Node* node = pending.back();
    pending.pop_back();
    if (const at::Tensor* leaf = leaf_of(node)) {
      leaves.push_back(*leaf);
    } else if (nodes != nullptr) {
      nodes->push_back(number_of(*node));
    }
    for (const torch::autograd::Edge& edge : node->next_edges()) add(edge.function.get());
  }
  return leaves;
}

}  // namespace looptap
