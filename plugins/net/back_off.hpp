#pragma once

#include <algorithm>
#include <chrono>
#include <random>

namespace looptap::plugins {

/// 1, 2, 4 and so on up to 32 seconds, and up to one more at random.
inline std::chrono::duration<double> back_off(int attempt) {
  std::random_device source;
  return std::chrono::duration<double>((1 << std::min(attempt, 5)) +
                                       std::uniform_real_distribution()(source));
}

}  // namespace looptap::plugins
