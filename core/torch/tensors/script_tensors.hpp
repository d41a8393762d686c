// Turns the tensors that a script has lent into LibTorch's.
#pragma once

#include <looptap/torch/observe.hpp>

#include "bridge/script.hpp"
#include "torch/tensors/shards.hpp"

namespace looptap {

/// A Tensor is nothing but the pointer to its TensorImpl. So this counts no references, each of
/// which would be a call into the interpreter.
inline at::TensorList borrowed(std::span<const bridge::ScriptTensor> tensors) {
  static_assert(sizeof(at::Tensor) == sizeof(bridge::ScriptTensor));
  return {reinterpret_cast<const at::Tensor*>(tensors.data()), tensors.size()};
}
inline const at::Tensor& borrowed(const bridge::ScriptTensor& tensor) {
  return borrowed({&tensor, 1}).front();
}

/// Those that have a local part.
inline Tensors visible_tensors(const bridge::ScriptTensors& tensors) {
  Tensors visible;
  for (const auto& [name, tensor] : tensors) {
    if (local_part(borrowed(tensor)) != nullptr) visible.push_back({name, borrowed(tensor)});
  }
  return visible;
}

}  // namespace looptap
