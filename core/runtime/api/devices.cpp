#include <algorithm>
#include <looptap/devices.hpp>

#include "base/nvml.hpp"
#include "config/scalars.hpp"

namespace looptap {

std::vector<Gpu> gpu_memory_map() {
  const base::Nvml nvml;
  const std::vector<base::Nvml::Reading> readings = nvml.read();
  const std::vector<int> visible = nvml.cuda_devices();
  std::vector<Gpu> gpus;
  for (int index = 0; index < std::ssize(visible); ++index) {
    Gpu& gpu = gpus.emplace_back(Gpu{index, visible[index]});
    const auto reading = std::ranges::find(readings, gpu.nvml_index, &base::Nvml::Reading::index);
    if (reading == readings.end()) continue;
    const auto memory = reading->memory.value_or(base::Nvml::Memory{});
    gpu.used_bytes = static_cast<std::int64_t>(memory.used);
    gpu.total_bytes = static_cast<std::int64_t>(memory.total);
    gpu.utilization_percent = reading->utilization;
  }
  return gpus;
}

std::string auto_device(GpuMetric metric) {
  const std::vector<Gpu> gpus = gpu_memory_map();
  if (gpus.empty()) return "cpu";
  const auto load =
      [&](const Gpu& gpu) -> std::int64_t {  // a GPU that reports no figure comes last
    if (metric == GpuMetric::utilization) return gpu.utilization_percent.value_or(101);
    return gpu.total_bytes > 0 ? gpu.used_bytes : INT64_MAX;
  };
  return "cuda:" + std::to_string(std::ranges::min(gpus, {}, load).index);
}

std::int64_t get_bytes(std::string_view size, std::string_view suffix) {
  const std::string text = std::string(size).append(suffix);
  const std::optional<std::int64_t> bytes = config::parse_bytes(text);
  if (!bytes)
    throw Error("'" + text + "' is no size; write one as 512MiB, with B, KiB, MiB, GiB or TiB");
  return *bytes;
}

}  // namespace looptap
