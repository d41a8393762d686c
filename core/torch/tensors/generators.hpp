// LibTorch's default random number generators.
#pragma once

#include <looptap/torch/observe.hpp>

namespace looptap {

/// Under the names "cpu", "cuda:0" and so on. GPUs come only once the program has used CUDA.
Tensors generator_states();
/// Returns the names of those that this machine lacks.
std::vector<std::string> set_generator_states(const Tensors& states);

}  // namespace looptap
