#include "torch/state/sparse.hpp"

#include <ATen/SparseCsrTensorUtils.h>
#include <ATen/ops/_validate_sparse_compressed_tensor_args.h>
#include <ATen/ops/_validate_sparse_coo_tensor_args.h>
#include <ATen/ops/sparse_compressed_tensor.h>
#include <ATen/ops/sparse_coo_tensor.h>

#include <looptap/run/error.hpp>

namespace looptap::state {
namespace {

constexpr std::array<std::pair<at::Layout, std::string_view>, 5> layout_names{{
    {at::kSparse, "torch.sparse_coo"},
    {at::kSparseCsr, "torch.sparse_csr"},
    {at::kSparseCsc, "torch.sparse_csc"},
    {at::kSparseBsr, "torch.sparse_bsr"},
    {at::kSparseBsc, "torch.sparse_bsc"},
}};

}  // namespace

SparseParts parts_of(const at::Tensor& sparse) {
  SparseParts parts;
  for (const auto& [layout, name] : layout_names) {
    if (layout == sparse.layout()) parts.layout = name;
  }
  const std::vector<c10::IValue> lengths(sparse.sizes().begin(), sparse.sizes().end());
  const auto size = c10::ivalue::Tuple::create(lengths);
  if (sparse.is_sparse()) {
    parts.data = {sparse._indices(), sparse._values(), size, sparse.is_coalesced()};
  } else {
    const auto [compressed, plain] = at::sparse_csr::getCompressedPlainIndices(sparse);
    parts.data = {compressed, plain, sparse.values(), size};
  }
  return parts;
}

at::Tensor sparse_from(const SparseParts& parts) {
  const auto* const named =
      std::ranges::find(layout_names, parts.layout, [](const auto& each) { return each.second; });
  if (named == layout_names.end()) throw Error("it holds a tensor in the layout " + parts.layout);
  const bool is_coo = named->first == at::kSparse;
  const auto tensor = [&](std::size_t i) { return parts.data.at(i).toTensor(); };
  std::vector<std::int64_t> size;
  for (const c10::IValue& length : parts.data.at(is_coo ? 2 : 3).toTupleRef().elements())
    size.push_back(length.toInt());
  if (is_coo) {
    const bool is_coalesced =
        parts.data.size() > 3 && parts.data[3].isBool() && parts.data[3].toBool();
    at::_validate_sparse_coo_tensor_args(tensor(0), tensor(1), size, is_coalesced);
    return at::sparse_coo_tensor(tensor(0), tensor(1), size,
                                 tensor(1).options().layout(at::kSparse), is_coalesced);
  }
  at::_validate_sparse_compressed_tensor_args(tensor(0), tensor(1), tensor(2), size, named->first);
  return at::sparse_compressed_tensor(tensor(0), tensor(1), tensor(2), size,
                                      tensor(2).options().layout(named->first));
}

at::Tensor values_of(const at::Tensor& tensor) {
  if (!is_sparse(tensor)) return tensor;
  return tensor.is_sparse() ? tensor._values() : tensor.values();
}

void copy_in_any_layout(const at::Tensor& target, const at::Tensor& source) {
  at::Tensor value = source;
  if (value.layout() != target.layout()) {
    value = is_sparse(target) ? value.to_sparse(target.layout()) : value.to_dense();
  }
  // A compressed tensor takes only a copy with as many values as it has.
  if (is_sparse(target) && !target.is_sparse()) target.resize_as_sparse_(value.to(target.device()));
  target.copy_(value);
}

}  // namespace looptap::state
