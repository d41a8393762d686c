#include "base/nvml.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>
#include <sstream>

#include "support/text/text.hpp"

namespace looptap::base {

DriverLibrary::DriverLibrary(const char* file) : library_(dlopen(file, RTLD_NOW | RTLD_LOCAL)) {}

void* DriverLibrary::find(const char* function) const {
  return library_ != nullptr ? dlsym(library_, function) : nullptr;
}

Nvml::Nvml() {
  if (!library_.is_loaded()) {
    problem_ = "libnvidia-ml.so.1, which comes with NVIDIA's driver, was not found";
    return;
  }
  int status = library_.call("nvmlInit_v2");
  initialised_ = status == 0;
  unsigned count = 0;
  if (initialised_) status = library_.call("nvmlDeviceGetCount_v2", &count);
  if (count == 0) problem_ = "NVML finds no GPU (status " + std::to_string(status) + ")";
  devices_.resize(count);
  for (unsigned i = 0; i < count; ++i) {
    if (library_.call("nvmlDeviceGetHandleByIndex_v2", i, &devices_[i]) != 0) devices_[i] = nullptr;
  }
}

Nvml::~Nvml() {
  if (initialised_) library_.call("nvmlShutdown");
}

std::vector<Nvml::Reading> Nvml::read() const {
  std::vector<Reading> readings;
  for (void* device : devices_) {
    if (device == nullptr) continue;
    Reading& reading = readings.emplace_back(Reading{index_of(device), {}, {}});
    if (std::array<unsigned, 2> gpu_and_memory{};
        library_.call("nvmlDeviceGetUtilizationRates", device, gpu_and_memory.data()) == 0) {
      reading.utilization = gpu_and_memory[0];
    }
    if (Memory bytes{}; library_.call("nvmlDeviceGetMemoryInfo", device, &bytes) == 0) {
      reading.memory = bytes;
    }
  }
  return readings;
}

int Nvml::index_of(const void* device) const {
  const auto found = std::ranges::find(devices_, device);
  return device != nullptr && found != devices_.end() ? static_cast<int>(found - devices_.begin())
                                                      : -1;
}

/// Asks CUDA's driver for its order of the GPUs, which by default has the fastest first.
std::optional<std::vector<int>> Nvml::ask_cuda() const {
  const DriverLibrary cuda("libcuda.so.1");
  int count = 0;
  if (cuda.call("cuInit", 0U) != 0 || cuda.call("cuDeviceGetCount", &count) != 0)
    return std::nullopt;
  std::vector<int> indices(count, -1);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    int device = 0;
    std::array<char, 64> bus{};
    void* handle = nullptr;
    if (cuda.call("cuDeviceGet", &device, ordinal) == 0 &&
        cuda.call("cuDeviceGetPCIBusId", bus.data(), static_cast<int>(bus.size()), device) == 0 &&
        library_.call("nvmlDeviceGetHandleByPciBusId_v2", static_cast<const char*>(bus.data()),
                      &handle) == 0) {
      indices[ordinal] = index_of(handle);
    }
  }
  return indices;
}

/// An entry of CUDA_VISIBLE_DEVICES is an index, or the start of one GPU's UUID.
int Nvml::find_visible(const std::string& entry) const {
  if (std::size_t index = 0;
      std::from_chars(entry.data(), entry.data() + entry.size(), index).ec == std::errc()) {
    return index < devices_.size() ? static_cast<int>(index) : -1;
  }
  std::vector<int> matches;
  for (void* device : devices_) {
    std::array<char, 96> uuid{};
    if (device != nullptr && entry.starts_with("GPU-") &&
        library_.call("nvmlDeviceGetUUID", device, uuid.data(),
                      static_cast<unsigned>(uuid.size())) == 0 &&
        std::string_view(uuid.data()).starts_with(entry)) {
      matches.push_back(index_of(device));
    }
  }
  return matches.size() == 1 ? matches.front() : -1;
}

std::vector<int> Nvml::cuda_devices() const {
  if (devices_.empty()) return {};
  if (auto known = ask_cuda()) return *known;
  std::vector<int> indices(devices_.size());
  std::iota(indices.begin(), indices.end(), 0);
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) return indices;
  indices.clear();
  std::istringstream entries(visible);
  for (std::string entry; std::getline(entries, entry, ',');) {
    const int index = find_visible(std::string(trim(entry)));
    if (index < 0) break;                                   // as CUDA does
    if (std::ranges::count(indices, index) > 0) return {};  // likewise
    indices.push_back(index);
  }
  return indices;
}

}  // namespace looptap::base
