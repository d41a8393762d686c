// Reduces tensors on their own devices, so that little has to be copied to the host.
#pragma once

#include <ATen/core/Tensor.h>
#include <looptap/abi.h>

namespace looptap {

/// For a strided tensor. One value for each index of `dimension`, or one in all if it has no such.
at::Tensor greatest_magnitudes(const at::Tensor& tensor, std::int64_t dimension);
/// Writes one-dimensional tensors one after the other, after one transfer for each device.
void copy_in_turn(const std::vector<at::Tensor>& parts, double* out);

looptap_row_statistics row_statistics(const at::Tensor& tensor);

}  // namespace looptap
