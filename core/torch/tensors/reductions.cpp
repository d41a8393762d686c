#include "torch/tensors/reductions.hpp"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <unordered_map>

namespace looptap {

at::Tensor greatest_magnitudes(const at::Tensor& tensor, std::int64_t dimension) {
  const bool has_dimension = dimension < tensor.dim();
  if (tensor.numel() == 0) return at::zeros({has_dimension ? tensor.size(dimension) : 1});
  const at::Tensor real = tensor.is_complex() ? tensor.abs() : tensor;
  if (has_dimension && real.dim() == 1) return real.abs();
  std::vector<std::int64_t> others;
  for (std::int64_t i = 0; i < real.dim(); ++i) {
    if (i != dimension) others.push_back(i);
  }
  // abs() of the whole would copy it.
  return real.amax(others).maximum(real.amin(others).neg()).reshape({-1});
}

void copy_in_turn(const std::vector<at::Tensor>& parts, double* out) {
  struct OnDevice {
    std::vector<at::Tensor> parts;
    std::vector<double*> targets;
  };
  std::unordered_map<at::Device, OnDevice> by_device;
  for (const at::Tensor& part : parts) {
    by_device[part.device()].parts.push_back(part);
    by_device[part.device()].targets.push_back(out);
    out += part.numel();
  }
  for (const auto& [device, group] : by_device) {
    const at::Tensor all = at::cat(group.parts).cpu().to(at::kDouble);
    const double* next = all.const_data_ptr<double>();
    for (std::size_t i = 0; i < group.parts.size(); ++i) {
      std::copy_n(next, group.parts[i].numel(), group.targets[i]);
      next += group.parts[i].numel();
    }
  }
}

looptap_row_statistics row_statistics(const at::Tensor& tensor) {
  // Fourth powers overflow in 16 bits.
  const at::Tensor rows = tensor.element_size() < 4 ? tensor.to(at::kFloat) : tensor;
  const at::Tensor means = rows.mean(-1, true);
  const at::Tensor squares = rows.sub(means).square_();
  const at::Tensor variances = squares.mean(-1);
  const at::Tensor kurtoses = squares.square_().mean(-1).div(variances.square());
  const at::Tensor all =
      at::stack({means.mean(), rows.norm(2, -1).mean(), rows.amax(-1).mean(), kurtoses.mean()})
          .cpu()
          .to(at::kDouble);
  const double* value = all.const_data_ptr<double>();
  return {value[0], value[1], value[2], value[3]};
}

}  // namespace looptap
