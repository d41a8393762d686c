// Stands in for the header of this name, which LibTorch includes and conda-forge leaves out.
#pragma once

#include <chrono>

namespace gloo {
class Context {
 public:
  void setTimeout(std::chrono::milliseconds timeout);
};
}  // namespace gloo
