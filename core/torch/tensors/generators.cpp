#include "torch/tensors/generators.hpp"

#include <ATen/Context.h>
#include <torch/cuda.h>

namespace looptap {

Tensors generator_states() {
  Tensors states;
  const auto add = [&](at::Device device) {
    at::Generator generator = at::globalContext().defaultGenerator(device);
    const std::scoped_lock lock(generator.mutex());
    states.push_back({device.str(), generator.get_state()});
  };
  add(at::kCPU);
  static const auto gpus = static_cast<at::DeviceIndex>(torch::cuda::device_count());
  for (at::DeviceIndex gpu = 0; gpu < gpus; ++gpu) {
    if (at::detail::getCUDAHooks().hasPrimaryContext(gpu)) add({at::kCUDA, gpu});
  }
  return states;
}

std::vector<std::string> set_generator_states(const Tensors& states) {
  std::vector<std::string> lacking;
  for (const auto& [name, state] : states) {
    const at::Device device(name);
    if (!device.is_cpu() && device.index() >= static_cast<int>(torch::cuda::device_count())) {
      lacking.push_back(name);
      continue;
    }
    at::Generator generator = at::globalContext().defaultGenerator(device);
    const std::scoped_lock lock(generator.mutex());
    generator.set_state(state);
  }
  return lacking;
}

}  // namespace looptap
