#include "torch/tensors/reductions.hpp"

#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/aminmax.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <map>
#include <span>

#include "base/per_thread.hpp"
#include "torch/device/accelerator.hpp"
#include "torch/tensors/weak_tensor.hpp"

namespace looptap {
namespace {

/// The indices of the tensors, by device and type.
auto alike(const std::vector<at::Tensor>& tensors) {
  std::map<std::string, std::map<at::ScalarType, std::vector<std::size_t>>> groups;
  for (std::size_t i = 0; i < tensors.size(); ++i)
    groups[tensors[i].device().str()][tensors[i].scalar_type()].push_back(i);
  return groups;
}

std::vector<at::Tensor> picked(const std::vector<at::Tensor>& tensors,
                               const std::vector<std::size_t>& indices) {
  std::vector<at::Tensor> some;
  some.reserve(indices.size());
  for (const std::size_t i : indices) some.push_back(tensors[i]);
  return some;
}

/// Its least and its greatest value, which tell a mask's -inf from an overflow.
at::Tensor extremes_of(const at::Tensor& tensor) {
  // A result is often the next one's input or a view of the last, and need not be looked at twice.
  struct Last {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    std::int64_t version;
    WeakTensor row;
  };
  auto& last = base::per_thread<std::optional<Last>>();
  const bool is_whole = !tensor.is_inference() && tensor.is_non_overlapping_and_dense() &&
                        tensor.nbytes() == tensor.storage().nbytes();
  if (is_whole && last && last->version == tensor._version() &&
      last->storage._unsafe_get_target() == tensor.storage().unsafeGetStorageImpl()) {
    if (at::Tensor row = last->row.lock(); row.defined()) return row;
  }
  at::Tensor row = at::empty({2}, tensor.options());
  at::Tensor least = row.select(0, 0);
  at::Tensor greatest = row.select(0, 1);
  at::aminmax_out(least, greatest, tensor.detach());
  if (is_whole) last = {tensor.storage().getWeakStorageImpl(), tensor._version(), {"", row}};
  return row;
}

/// The copy waits for all that the program has queued, which is no cost of looptap's.
at::Tensor on_host(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return tensor.to(at::kDouble);
  at::Tensor copy;
  const auto fetch = [&] { copy = tensor.cpu(); };
  const auto around = device::around_own_wait.load();
  around != nullptr ? around(fetch) : fetch();
  return copy.to(at::kDouble);
}

looptap_non_finite kinds_among(std::span<const double> values) {
  looptap_non_finite found{};
  for (const double value : values) {
    if (std::isnan(value)) found.nan = LOOPTAP_UNCOUNTED;
    if (std::isinf(value))
      (value > 0 ? found.positive_infinity : found.negative_infinity) = LOOPTAP_UNCOUNTED;
  }
  return found;
}

}  // namespace

std::vector<at::Tensor> screen(const std::vector<at::Tensor>& tensors) {
  if (tensors.size() == 1) return {extremes_of(tensors.front())};
  std::vector<at::Tensor> rows(tensors.size());
  for (const auto& [device, by_type] : alike(tensors)) {
    for (const auto& [type, indices] : by_type) {
      // The largest magnitude, since a sum of squares could overflow in a sound tensor.
      const std::vector<at::Tensor> largest = at::_foreach_norm(picked(tensors, indices), INFINITY);
      for (std::size_t i = 0; i < indices.size(); ++i) rows[indices[i]] = largest[i].view({1});
    }
  }
  return rows;
}

std::vector<looptap_non_finite> read_screened(const std::vector<at::Tensor>& rows) {
  const std::vector<double> values = fetch_all(rows);
  std::vector<looptap_non_finite> found;
  found.reserve(rows.size());
  for (const double* next = values.data(); const at::Tensor& row : rows) {
    found.push_back(kinds_among({next, next + row.numel()}));
    next += row.numel();
  }
  return found;
}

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

std::vector<double> fetch_all(const std::vector<at::Tensor>& rows) {
  std::vector<std::int64_t> starts{0};
  for (const at::Tensor& row : rows) starts.push_back(starts.back() + row.numel());
  std::vector<double> values(starts.back());
  for (const auto& [device, by_type] : alike(rows)) {
    // Type by type, since joining mixed types takes a kernel for each tensor.
    std::vector<at::Tensor> parts;
    for (const auto& [type, indices] : by_type) parts.push_back(at::cat(picked(rows, indices)));
    const at::Tensor all = on_host(parts.size() > 1 ? at::cat(parts) : parts.front());
    const double* next = all.const_data_ptr<double>();
    for (const auto& [type, indices] : by_type) {
      for (const std::size_t i : indices) {
        std::copy_n(next, rows[i].numel(), values.begin() + starts[i]);
        next += rows[i].numel();
      }
    }
  }
  return values;
}

looptap_row_statistics row_statistics(const at::Tensor& tensor) {
  // Fourth powers overflow in 16 bits.
  const at::Tensor rows = tensor.element_size() < 4 ? tensor.to(at::kFloat) : tensor;
  const at::Tensor means = rows.mean(-1, true);
  const at::Tensor squares = rows.sub(means).square_();
  const at::Tensor variances = squares.mean(-1);
  const at::Tensor kurtoses = squares.square_().mean(-1).div(variances.square());
  const at::Tensor all = on_host(
      at::stack({means.mean(), rows.norm(2, -1).mean(), rows.amax(-1).mean(), kurtoses.mean()}));
  const double* value = all.const_data_ptr<double>();
  return {value[0], value[1], value[2], value[3]};
}

}  // namespace looptap
