#include "profilers/sys_prof/nvml.hpp"

#include <dlfcn.h>

namespace looptap::plugins {
namespace {

struct Memory {
  unsigned long long total, free, used;
};
struct Utilization {
  unsigned gpu, memory;
};

}  // namespace

template <class... Args>
int Nvml::call(const char* function, Args... args) const {
  constexpr int function_not_found = 13;
  const auto pointer = reinterpret_cast<int (*)(Args...)>(dlsym(library_, function));
  return pointer != nullptr ? pointer(args...) : function_not_found;
}

Nvml::Nvml() : library_(dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL)) {
  if (library_ == nullptr) {
    problem_ = "libnvidia-ml.so.1, which comes with NVIDIA's driver, was not found";
    return;
  }
  int status = call("nvmlInit_v2");
  initialised_ = status == 0;
  unsigned count = 0;
  if (initialised_) status = call("nvmlDeviceGetCount_v2", &count);
  if (count == 0) problem_ = "NVML finds no GPU (status " + std::to_string(status) + ")";
  devices_.resize(count);
  for (unsigned i = 0; i < count; ++i) {
    if (call("nvmlDeviceGetHandleByIndex_v2", i, &devices_[i]) != 0) devices_[i] = nullptr;
  }
}

Nvml::~Nvml() {
  if (initialised_) call("nvmlShutdown");
}

void Nvml::read(Counters& out) const {
  for (std::size_t i = 0; i < devices_.size(); ++i) {
    if (devices_[i] == nullptr) continue;  // a GPU of another job
    const std::string prefix = "gpu/" + std::to_string(i);
    // A GPU that is split with MIG has no such figure.
    if (Utilization use{}; call("nvmlDeviceGetUtilizationRates", devices_[i], &use) == 0) {
      out.push_back({prefix + "/utilization", "gpu", {{"gpu_percent", use.gpu}}});
    }
    if (Memory bytes{}; call("nvmlDeviceGetMemoryInfo", devices_[i], &bytes) == 0) {
      out.push_back({prefix + "/memory",
                     "gpu",
                     {{"used_gb", static_cast<double>(bytes.used) / gib},
                      {"free_gb", static_cast<double>(bytes.free) / gib}}});
    }
  }
}

}  // namespace looptap::plugins
