// Refers to a program's tensor without keeping its memory alive.
#pragma once

#include <looptap/torch/observe.hpp>

namespace looptap {

class WeakTensor {
 public:
  WeakTensor(std::string name, const at::Tensor& tensor)
      : name_(std::move(name)), impl_(tensor.getIntrusivePtr()) {}

  const std::string& name() const { return name_; }
  /// Undefined once the program has dropped it.
  at::Tensor lock() const { return at::Tensor(impl_.lock()); }
  bool is_gone() const { return impl_.expired(); }
  /// No other tensor gets this address while the WeakTensor lives.
  const void* address() const { return impl_._unsafe_get_target(); }

 private:
  std::string name_;
  c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> impl_;
};

using WeakTensors = std::vector<WeakTensor>;

inline WeakTensors weak(const Tensors& tensors) {
  WeakTensors all;
  for (const auto& [name, tensor] : tensors) all.emplace_back(name, tensor);
  return all;
}

/// Those that the program still has.
inline Tensors living(const WeakTensors& tensors) {
  Tensors all;
  for (const WeakTensor& each : tensors) {
    if (at::Tensor tensor = each.lock(); tensor.defined())
      all.push_back({each.name(), std::move(tensor)});
  }
  return all;
}

}  // namespace looptap
