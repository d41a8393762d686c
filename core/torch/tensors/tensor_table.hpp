// The functions of looptap_tensors that take no host. A handle is the address of an at::Tensor.
#pragma once

#include <ATen/core/Tensor.h>
#include <looptap/abi.h>

#include "base/failure_text.hpp"
#include "torch/tensors/shards.hpp"

namespace looptap {

/// Null unless the tensor has a local part.
inline const looptap_tensor* handle_of_local_part(const at::Tensor& tensor) {
  return reinterpret_cast<const looptap_tensor*>(local_part(tensor));
}
inline const looptap_tensor* to_handle(const at::Tensor& tensor) {
  return reinterpret_cast<const looptap_tensor*>(&tensor);
}

inline const at::Tensor& from_handle(const looptap_tensor* handle) {
  return *reinterpret_cast<const at::Tensor*>(handle);
}

/// Runs the body of one of the table's functions. Returns why it has failed, or null.
template <class Body>
const char* guarded(const Body& body) noexcept {
  try {
    const OwnOperators own;
    body();
    return nullptr;
  } catch (const c10::Error& error) {
    return base::keep_text(error.what_without_backtrace());
  } catch (const std::exception& error) {
    return base::keep_text(error.what());
  }
}

/// Without `find_origin`, which belongs to the tracing of NaNs.
const looptap_tensors& tensor_table();

/// It waits for a device. A tensor that cannot be read counts as sound.
looptap_non_finite count_now(const at::Tensor& tensor);

/// As in Python: "float32".
const char* dtype_name(at::ScalarType type);

}  // namespace looptap
