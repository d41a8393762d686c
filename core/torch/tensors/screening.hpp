// Looks for NaNs and infinities on an accelerator, with as few kernels as can be.
#pragma once

#include <ATen/core/Tensor.h>
#include <looptap/abi.h>

namespace looptap {

/// For each strided tensor of reals that is not empty: one or two numbers on its device, which are
/// finite only if the whole tensor is.
std::vector<at::Tensor> screen(const std::vector<at::Tensor>& tensors);

/// Reads results of screen(), with one wait for each device.
std::vector<looptap_non_finite> read_screened(const std::vector<at::Tensor>& rows);

}  // namespace looptap
