// A list of the program's tensors, in the form that plugins get.
#pragma once

#include <span>
#include <unordered_map>

#include "support/text/module_names.hpp"
#include "torch/tensors/tensor_table.hpp"
#include "torch/tensors/weak_tensor.hpp"

namespace looptap {

class TensorHandles {
 public:
  /// A tensor that is there already keeps its first name.
  void add(const std::string& prefix, const WeakTensors& tensors) {
    for (const auto& [name, tensor] : living(tensors)) {
      const auto [entry, is_new] =
          names_.try_emplace(tensor.unsafeGetTensorImpl(), join_path(prefix, name));
      if (is_new) all_.emplace_back(entry->second, tensor);
    }
  }
  WeakTensors local_parts() const {
    WeakTensors parts;
    for (const auto& [name, tensor] : living(all_)) {
      if (const at::Tensor* part = local_part(tensor)) parts.emplace_back(name, *part);
    }
    return parts;
  }
  /// Null if it is not in the list.
  const char* name_of(const at::Tensor& tensor) const {
    const auto found = names_.find(tensor.unsafeGetTensorImpl());
    return found != names_.end() ? found->second.c_str() : nullptr;
  }

  /// It keeps the tensors alive until release().
  std::span<const looptap_parameter> handles() {
    if (held_.empty()) {
      std::erase_if(all_, std::mem_fn(&WeakTensor::is_gone));
      for (const WeakTensor& each : all_) held_.push_back(each.lock());
      handles_.resize(held_.size());
    }
    for (std::size_t i = 0; i < handles_.size(); ++i) {
      const at::Tensor& tensor = held_[i];
      const looptap_tensor* part = handle_of_local_part(tensor);
      const bool keeps_gradient = tensor.is_leaf() || tensor.retains_grad();
      handles_[i] = {all_[i].name().c_str(), part != nullptr ? part : to_handle(tensor),
                     keeps_gradient ? handle_of_local_part(tensor.grad()) : nullptr,
                     is_plain(tensor) ? 0U : 1U};
    }
    return handles_;
  }
  void release() { held_.clear(); }

 private:
  WeakTensors all_;
  std::unordered_map<const void*, std::string> names_;
  std::vector<at::Tensor> held_;
  std::vector<looptap_parameter> handles_;
};

}  // namespace looptap
