// For a callback plugin that calls ATen. It links LibTorch, and says `spec.needs(LOOPTAP_LIBTORCH)`
// so that a program with another LibTorch refuses it.
#pragma once

#include <ATen/core/Tensor.h>

#include <looptap/plugin.hpp>
#include <looptap/torch/build.hpp>
#include <string>
#include <vector>

namespace looptap {

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};

/// The parameters of all that the program watches, each once. For event handlers.
inline std::vector<NamedTensor> watched_parameters(Host host) {
  const auto* libtorch =
      static_cast<const looptap_libtorch*>(host.abi()->extension(host.abi(), LOOPTAP_LIBTORCH));
  if (libtorch == nullptr) throw std::logic_error("the program does not use " LOOPTAP_LIBTORCH);
  std::vector<NamedTensor> parameters;
  const auto append = [](void* all, const char* name, const void* tensor) noexcept {
    static_cast<std::vector<NamedTensor>*>(all)->push_back(
        {name, *static_cast<const at::Tensor*>(tensor)});
  };
  libtorch->visit_parameters(host.abi(), append, &parameters);
  return parameters;
}

}  // namespace looptap
