// Sparse tensors, taken apart as torch.save stores them.
#pragma once

#include <ATen/core/ivalue.h>

#include "torch/tensors/plain.hpp"

namespace looptap::state {

/// The arguments of Python's _rebuild_sparse_tensor.
struct SparseParts {
  std::string layout;  // as in "torch.sparse_coo"
  /// The tensors of indices, the values, the size, and for COO whether it is coalesced.
  std::vector<c10::IValue> data;
};

SparseParts parts_of(const at::Tensor& sparse);
/// Throws if an index lies outside the size.
at::Tensor sparse_from(const SparseParts& parts);
/// The stored values of a sparse tensor, and any other as it is.
at::Tensor values_of(const at::Tensor& tensor);
/// Like copy_, but `target` keeps its layout, whatever that of `source`.
void copy_in_any_layout(const at::Tensor& target, const at::Tensor& source);

}  // namespace looptap::state
