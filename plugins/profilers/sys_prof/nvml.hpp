// NVIDIA's management library, loaded at run time so that nothing needs it to build or start.
#pragma once

#include "profilers/sys_prof/counters.hpp"

namespace looptap::plugins {

class Nvml {
 public:
  Nvml();
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml();

  /// Why there is no GPU to read, or "".
  const std::string& problem() const { return problem_; }
  /// Every GPU of the machine, numbered as nvidia-smi does.
  void read(Counters& out) const;

 private:
  /// NVML's status: 0 for success.
  template <class... Args>
  int call(const char* function, Args... args) const;

  void* library_;
  bool initialised_ = false;
  std::vector<void*> devices_;
  std::string problem_;
};

}  // namespace looptap::plugins
