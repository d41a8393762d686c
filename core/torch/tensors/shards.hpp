// Plugins are shown the part of a sharded tensor that this rank holds.
#pragma once

#include <ATen/core/Tensor.h>

#include "bridge/interpreter.hpp"
#include "torch/tensors/plain.hpp"

namespace looptap {

/// If so, passes may run on gathered copies of the parameters, as they do under FSDP.
inline bool has_shards() {
  return bridge::interpreter() != nullptr && bridge::interpreter()->has_shards();
}

/// The tensor itself if it is plain, or its shard; or else null. It lives as long as the tensor.
inline const at::Tensor* local_part(const at::Tensor& tensor) {
  if (!tensor.defined()) return nullptr;
  if (is_plain(tensor)) return &tensor;
  if (!has_shards()) return nullptr;
  const auto object_in = [](const auto& slot) -> void* {
    if constexpr (requires { slot.load_pyobj(); }) {
      return slot.load_pyobj();
    } else {
      return slot._unchecked_untagged_pyobj();
    }
  };
  // A Tensor is nothing but the pointer to its TensorImpl.
  const auto* shard = reinterpret_cast<const at::Tensor*>(
      bridge::interpreter()->shard_of(object_in(*tensor.unsafeGetTensorImpl()->pyobj_slot())));
  return shard != nullptr && is_plain(*shard) ? shard : nullptr;
}

}  // namespace looptap
