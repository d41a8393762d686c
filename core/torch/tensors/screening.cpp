#include "torch/tensors/screening.hpp"

#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/aminmax.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <cmath>
#include <map>
#include <span>

#include "base/per_thread.hpp"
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
  std::vector<looptap_non_finite> found(rows.size());
  for (const auto& [device, by_type] : alike(rows)) {
    std::vector<at::Tensor> parts;
    for (const auto& [type, indices] : by_type) parts.push_back(at::cat(picked(rows, indices)));
    const at::Tensor all =
        (parts.size() > 1 ? at::cat(parts) : parts.front()).cpu().to(at::kDouble);
    const double* next = all.const_data_ptr<double>();
    for (const auto& [type, indices] : by_type) {
      for (const std::size_t i : indices) {
        const auto count = static_cast<std::size_t>(rows[i].numel());
        found[i] = kinds_among({std::exchange(next, next + count), count});
      }
    }
  }
  return found;
}

}  // namespace looptap
