// Reads autograd's graph.
#pragma once

#include <torch/csrc/autograd/function.h>

namespace looptap {

/// The leaf whose gradient this node stores, or null if it is another kind of node.
const at::Tensor* leaf_of(const torch::autograd::Node* node);
/// The leaves that a backward pass from these tensors reaches.
std::vector<at::Tensor> leaves_under(at::TensorList roots);

}  // namespace looptap
