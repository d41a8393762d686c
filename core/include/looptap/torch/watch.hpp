// Showing a run the tensors of a loop. All of it belongs to the loop's thread.
#pragma once

#include <ATen/core/Tensor.h>

#include <looptap/looptap.hpp>
#include <looptap/torch/build.hpp>
#include <string>

namespace torch::nn {
class Module;
}
namespace torch::optim {
class Optimizer;
}

namespace looptap {

namespace detail {
inline const bool libtorch_is_declared = declare_libtorch(LOOPTAP_LIBTORCH);
}

// Each lets plugins reach the parameters of its argument, which must last until the run's last
// step. `name` goes before the parameters' names; watching something else under a name that is not
// empty replaces the first. A module also gets spans for its parts, forward and backward.
void watch(Run& run, torch::nn::Module& module, const std::string& name = {});
void watch(Run& run, torch::optim::Optimizer& optimizer, const std::string& name = {});
void watch(Run& run, const at::Tensor& tensor, const std::string& name);

/// `loss.backward(...)` as the backward phase. What a guard throws comes out of here, before the
/// optimizer can use the gradients.
void backward(Run& run, const at::Tensor& loss, const at::Tensor& gradient = {},
              std::optional<bool> retain_graph = std::nullopt, bool create_graph = false);

}  // namespace looptap
