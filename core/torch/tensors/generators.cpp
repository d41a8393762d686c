#include "torch/tensors/generators.hpp"

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>

namespace looptap {
namespace {

/// Those that the process has touched. Asking does not touch the others.
std::vector<at::Device> accelerators_in_use() {
  static const std::optional<at::DeviceType> type = at::accelerator::getAccelerator(false);
  std::vector<at::Device> devices;
  if (!type) return devices;
  const auto& hooks = at::globalContext().getAcceleratorHooksInterface(type);
  for (at::DeviceIndex index = 0; index < at::accelerator::deviceCount(); ++index) {
    if (hooks.hasPrimaryContext(index)) devices.emplace_back(*type, index);
  }
  return devices;
}

/// A job on one accelerator may well resume on another, whose generator must then carry on.
std::optional<at::Device> successor_of(const std::string& name, bool is_only_accelerator) {
  if (name == "cpu") return at::kCPU;
  const std::vector<at::Device> in_use = accelerators_in_use();
  const auto type = at::accelerator::getAccelerator(false);
  const auto is_same_kind = [&](at::Device device) {
    return name.starts_with(at::Device(device.type()).str() + ":");
  };
  if (is_only_accelerator && in_use.size() == 1 && is_same_kind(in_use.front()))
    return in_use.front();
  for (at::DeviceIndex index = 0; type && index < at::accelerator::deviceCount(); ++index) {
    if (at::Device(*type, index).str() == name) return at::Device(*type, index);
  }
  return std::nullopt;
}

}  // namespace

Tensors generator_states() {
  std::vector<at::Device> devices = accelerators_in_use();
  devices.insert(devices.begin(), at::kCPU);
  Tensors states;
  for (const at::Device device : devices) {
    at::Generator generator = at::globalContext().defaultGenerator(device);
    const std::scoped_lock lock(generator.mutex());
    states.push_back({device.str(), generator.get_state()});
  }
  return states;
}

std::vector<std::string> set_generator_states(const Tensors& states) {
  std::vector<std::string> lacking;
  for (const auto& [name, state] : states) {
    const std::optional<at::Device> device = successor_of(name, states.size() == 2);
    if (!device) {
      lacking.push_back(name);
      continue;
    }
    at::Generator generator = at::globalContext().defaultGenerator(*device);
    const std::scoped_lock lock(generator.mutex());
    generator.set_state(state);
  }
  return lacking;
}

}  // namespace looptap
