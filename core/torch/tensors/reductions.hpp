// Reduces tensors on their own devices, so that little has to be copied to the host.
#pragma once

#include <ATen/core/Tensor.h>
#include <looptap/abi.h>

namespace looptap {

/// For a strided tensor. One value for each index of `dimension`, or one in all if it has no such.
at::Tensor greatest_magnitudes(const at::Tensor& tensor, std::int64_t dimension);
/// The values of one-dimensional tensors, one after the other. It waits once for each device.
std::vector<double> fetch_all(const std::vector<at::Tensor>& rows);

looptap_row_statistics row_statistics(const at::Tensor& tensor);

/// Whether it is a strided tensor of reals, of a type that screen() takes.
inline bool can_screen(const at::TensorBase& tensor) {
  return tensor.is_floating_point() && tensor.element_size() > 1 &&
         tensor.layout() == at::kStrided && !tensor.is_nested();
}
/// Looks for NaNs and infinities with few kernels. For each tensor, which must not be empty, it
/// gives one or two numbers on its device. They are finite only if the whole tensor is.
std::vector<at::Tensor> screen(const std::vector<at::Tensor>& tensors);
/// Reads results of screen(), with one wait for each device.
std::vector<looptap_non_finite> read_screened(const std::vector<at::Tensor>& rows);

}  // namespace looptap
