// Choosing a GPU. None of it needs LibTorch, or a GPU to be there.
#pragma once

#include <cstdint>
#include <looptap/run/error.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace looptap {

struct Gpu {
  int index = 0;       ///< CUDA's, as in "cuda:1"
  int nvml_index = 0;  ///< nvidia-smi's, which may differ
  std::int64_t used_bytes = 0;
  std::int64_t total_bytes = 0;
  std::optional<int> utilization_percent{};  ///< a GPU that is split with MIG has none
};

/// The GPUs that this process may use, by `index`. It initialises CUDA's driver, but no GPU.
LOOPTAP_API std::vector<Gpu> gpu_memory_map();

enum class GpuMetric : std::uint8_t { memory, utilization };

/// "cuda:N" for the GPU with the lowest use by this metric, or "cpu" if there is no GPU.
LOOPTAP_API std::string auto_device(GpuMetric metric = GpuMetric::memory);

/// Parses a size: `get_bytes("1.5GiB")`, or `get_bytes("512", "MB")`. KB and KiB both mean 1,024.
/// Throws Error.
LOOPTAP_API std::int64_t get_bytes(std::string_view size, std::string_view suffix = {});

}  // namespace looptap
