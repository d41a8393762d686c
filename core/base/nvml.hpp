// NVIDIA's management library, loaded at run time so that nothing needs it to build or start.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace looptap::base {

/// A C library of NVIDIA's, whose functions return 0 for success. It is never unloaded.
class DriverLibrary {
 public:
  explicit DriverLibrary(const char* file);

  bool is_loaded() const { return library_ != nullptr; }
  template <class... Args>
  int call(const char* function, Args... args) const {
    constexpr int function_not_found = 13;
    const auto pointer = reinterpret_cast<int (*)(Args...)>(find(function));
    return pointer != nullptr ? pointer(args...) : function_not_found;
  }

 private:
  void* find(const char* function) const;
  void* library_;
};

class Nvml {
 public:
  struct Memory {
    std::uint64_t total, free, used;
  };
  struct Reading {
    int index;                            // as nvidia-smi numbers it
    std::optional<unsigned> utilization;  // a GPU that is split with MIG has none
    std::optional<Memory> memory;
  };

  Nvml();
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml();

  /// Why there is no GPU to read, or "".
  const std::string& problem() const { return problem_; }
  /// Every GPU of the machine that it may read.
  std::vector<Reading> read() const;
  /// The `index` of each of CUDA's devices, in CUDA's order; -1 for one that it cannot tell.
  std::vector<int> cuda_devices() const;

 private:
  std::optional<std::vector<int>> ask_cuda() const;
  int find_visible(const std::string& entry) const;
  int index_of(const void* device) const;

  DriverLibrary library_{"libnvidia-ml.so.1"};
  bool initialised_ = false;
  std::vector<void*> devices_;  // null for a GPU of another job
  std::string problem_;
};

}  // namespace looptap::base
