// Reads autograd's graph.
#pragma once

#include <torch/csrc/autograd/function.h>

namespace looptap {

/// The leaf whose gradient this node stores, or null if it is another kind of node.
const at::Tensor* leaf_of(const torch::autograd::Node* node);
/// Tells a node from the others of its thread, and is never 0.
inline std::uint64_t number_of(const torch::autograd::Node& node) { return node.sequence_nr() + 1; }
/// The leaves that a backward pass from these tensors reaches. The numbers of its other nodes go to
/// `nodes`.
std::vector<at::Tensor> leaves_under(at::TensorList roots,
                                     std::vector<std::uint64_t>* nodes = nullptr);

}  // namespace looptap
