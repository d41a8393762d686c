#include "torch/tensors/tensor_table.hpp"

#include <ATen/core/Formatting.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/view_as_real.h>
#include <ATen/ops/zeros.h>

#include <array>
#include <cstring>
#include <span>
#include <sstream>

#include "base/failure_text.hpp"
#include "base/non_finite.hpp"

namespace looptap {
namespace {

using at::ScalarType;

struct KnownType {
  ScalarType type;
  const char* name;
  const char* numpy;                // null if NumPy has no such type
  const base::FloatFormat* format;  // null unless count_non_finite can read it
};

constexpr std::array<KnownType, 20> known_types{{
    {ScalarType::Float, "float32", "<f4", &base::float32},
    {ScalarType::Double, "float64", "<f8", &base::float64},
    {ScalarType::Half, "float16", "<f2", &base::float16},
    {ScalarType::BFloat16, "bfloat16", nullptr, &base::bfloat16},
    {ScalarType::Long, "int64", "<i8", nullptr},
    {ScalarType::Int, "int32", "<i4", nullptr},
    {ScalarType::Short, "int16", "<i2", nullptr},
    {ScalarType::Char, "int8", "|i1", nullptr},
    {ScalarType::Byte, "uint8", "|u1", nullptr},
    {ScalarType::UInt16, "uint16", "<u2", nullptr},
    {ScalarType::UInt32, "uint32", "<u4", nullptr},
    {ScalarType::UInt64, "uint64", "<u8", nullptr},
    {ScalarType::Bool, "bool", "|b1", nullptr},
    {ScalarType::ComplexHalf, "complex32", nullptr, nullptr},
    {ScalarType::ComplexFloat, "complex64", "<c8", nullptr},
    {ScalarType::ComplexDouble, "complex128", "<c16", nullptr},
    {ScalarType::Float8_e5m2, "float8_e5m2", nullptr, &base::float8_e5m2},
    {ScalarType::Float8_e4m3fn, "float8_e4m3fn", nullptr, &base::float8_e4m3fn},
    {ScalarType::Float8_e5m2fnuz, "float8_e5m2fnuz", nullptr, nullptr},
    {ScalarType::Float8_e4m3fnuz, "float8_e4m3fnuz", nullptr, nullptr},
}};

KnownType look_up(ScalarType type) {
  const auto* found = std::ranges::find(known_types, type, &KnownType::type);
  return found != known_types.end() ? *found
                                    : KnownType{type, c10::toString(type), nullptr, nullptr};
}

ScalarType host_type(ScalarType type) {
  if (look_up(type).numpy != nullptr) return type;
  return c10::isComplexType(type) ? ScalarType::ComplexFloat : ScalarType::Float;
}

looptap_tensor* give_out(at::Tensor tensor) {
  return reinterpret_cast<looptap_tensor*>(new at::Tensor(std::move(tensor)));
}

template <class Body>
const char* guarded(const Body& body) noexcept {
  try {
    const at::NoGradGuard no_grad;
    body();
    return nullptr;
  } catch (const c10::Error& error) {
    return base::keep_text(error.what_without_backtrace());
  } catch (const std::exception& error) {
    return base::keep_text(error.what());
  }
}

at::Tensor dense(const at::Tensor& tensor) {
  if (tensor.is_quantized()) return tensor.dequantize();
  return tensor.layout() == at::kStrided ? tensor : tensor.to_dense();
}

/// What it stores, as a strided tensor of real numbers.
at::Tensor stored_reals(const at::Tensor& tensor) {
  if (tensor.is_sparse()) return stored_reals(tensor.detach().coalesce().values());
  if (tensor.is_sparse_csr() || tensor.is_nested()) return stored_reals(tensor.values());
  return tensor.is_complex() ? at::view_as_real(tensor.resolve_conj()) : dense(tensor);
}

/// Calls `use` with each row's index and its copy on the CPU, after one transfer for each device.
template <class Use>
void fetch_rows(const std::vector<at::Tensor>& rows, const Use& use) {
  std::unordered_map<at::Device, std::vector<std::size_t>> by_device;
  for (std::size_t i = 0; i < rows.size(); ++i) by_device[rows[i].device()].push_back(i);
  for (const auto& [device, indices] : by_device) {
    std::vector<at::Tensor> together;
    together.reserve(indices.size());
    for (const std::size_t i : indices) together.push_back(rows[i]);
    const at::Tensor table = at::stack(together).cpu();
    for (std::size_t row = 0; row < indices.size(); ++row) {
      use(indices[row], table[static_cast<std::int64_t>(row)]);
    }
  }
}

const char* describe_tensor(const looptap_tensor* handle, looptap_tensor_info* info) {
  return guarded([&] {
    const at::Tensor& tensor = from_handle(handle);
    const ScalarType on_host = host_type(tensor.scalar_type());
    info->requires_grad = tensor.requires_grad() ? 1 : 0;
    info->dtype = dtype_name(tensor.scalar_type());
    info->host_dtype = look_up(on_host).numpy;
    info->elements = tensor.numel();
    info->host_bytes = static_cast<std::size_t>(tensor.numel()) * c10::elementSize(on_host);
    info->shape = tensor.sizes().data();
    info->dimensions = tensor.sizes().size();
  });
}

const char* copy_to_host(const looptap_tensor* handle, int as_double, void* out) {
  return guarded([&] {
    const at::Tensor& tensor = from_handle(handle);
    if (tensor.numel() == 0) return;
    const ScalarType type = as_double != 0 ? at::kDouble : host_type(tensor.scalar_type());
    const at::Tensor values = as_double != 0 && tensor.is_complex() ? tensor.abs() : tensor;
    at::from_blob(out, tensor.sizes(), at::TensorOptions(type)).copy_(dense(values));
  });
}

const char* print_tensor(const looptap_tensor* handle, const char** text) {
  return guarded([&] {
    std::ostringstream stream;
    stream << dense(from_handle(handle).detach());
    *text = base::keep_text(stream.str());
  });
}

const char* tensor_statistics(const looptap_tensor* const* handles,
                              const looptap_tensor* const* minus, std::size_t count,
                              looptap_statistics* out) {
  return guarded([&] {
    std::vector<at::Tensor> rows;
    for (std::size_t i = 0; i < count; ++i) {
      at::Tensor values = stored_reals(from_handle(handles[i])).to(at::kDouble);
      if (minus != nullptr)
        values = values.sub(stored_reals(from_handle(minus[i])).to(values.device()));
      if (values.numel() == 0) values = at::zeros({1}, values.options());
      rows.push_back(at::stack({values.mean(), values.std(values.numel() > 1), values.norm()}));
    }
    fetch_rows(rows, [&](std::size_t i, const at::Tensor& row) {
      const double* value = row.const_data_ptr<double>();
      out[i] = {value[0], value[1], value[2]};
    });
  });
}

bool count_in_memory(const at::Tensor& tensor, looptap_non_finite& counts) {
  const base::FloatFormat* format = look_up(tensor.scalar_type()).format;
  if (format == nullptr || !tensor.is_cpu() || tensor.layout() != at::kStrided ||
      tensor.is_nested() || tensor.is_neg() || tensor._is_zerotensor() ||
      !tensor.is_non_overlapping_and_dense()) {
    return false;
  }
  counts = base::count_non_finite(tensor.const_data_ptr(), tensor.numel(), *format);
  return true;
}

const char* count_non_finite(const looptap_tensor* handle, looptap_non_finite* counts,
                             looptap_tensor** pending) {
  const at::Tensor& tensor = from_handle(handle);
  *counts = {};
  *pending = nullptr;
  if (count_in_memory(tensor, *counts)) return nullptr;
  if (tensor.is_meta() || !(tensor.is_floating_point() || tensor.is_complex())) return nullptr;
  return guarded([&] {
    at::Tensor values = stored_reals(tensor);
    if (values.is_cpu() && count_in_memory(values.resolve_neg().contiguous(), *counts)) return;
    if (values.element_size() == 1)
      values = values.to(at::kFloat);  // few kernels take 8-bit floats
    *pending = give_out(
        at::stack({values.isnan().sum(), values.isposinf().sum(), values.isneginf().sum()}));
  });
}

const char* finish_counts(const looptap_tensor* const* pending, std::size_t count,
                          looptap_non_finite* out) {
  return guarded([&] {
    std::vector<at::Tensor> rows;
    for (const looptap_tensor* handle : std::span(pending, count))
      rows.push_back(from_handle(handle));
    fetch_rows(rows, [&](std::size_t i, const at::Tensor& row) {
      const std::int64_t* value = row.const_data_ptr<std::int64_t>();
      out[i] = {value[0], value[1], value[2]};
    });
  });
}

}  // namespace

const char* dtype_name(ScalarType type) { return look_up(type).name; }

const looptap_tensors& tensor_table() {
  static constexpr looptap_tensors table{
      .size = sizeof(looptap_tensors),
      .hook = nullptr,
      .parameters = nullptr,
      .describe = describe_tensor,
      .copy_to_host = copy_to_host,
      .print = print_tensor,
      .clone =
          [](const looptap_tensor* handle, looptap_tensor** copy) {
            return guarded([&] { *copy = give_out(from_handle(handle).detach().clone()); });
          },
      .release = [](looptap_tensor* handle) { delete &from_handle(handle); },
      .statistics = tensor_statistics,
      .count_non_finite = count_non_finite,
      .finish_counts = finish_counts};
  return table;
}

}  // namespace looptap
