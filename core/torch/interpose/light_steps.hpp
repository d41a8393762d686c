// The switch between the observers of full steps and those of light ones. The run sets it. It
// changes only pointers of looptap's own, so other threads may go on running operators.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>

#include "bridge/run_bridge.hpp"

namespace looptap::interpose {

struct LightSteps {
  std::atomic<bool> is_on{false};
  std::atomic<bool> wants_full_steps{false};
  /// The step that is running, or else the next.
  std::atomic<std::int64_t> batch{0};
  /// The first step of the latest light ones; negative if there have been none.
  std::atomic<std::int64_t> first_batch{-1};
  std::atomic<bridge::RunBridge*> run{nullptr};
  std::atomic<pthread_t> loop_thread{0};
};
inline constinit LightSteps light_steps;

inline bool is_light() { return light_steps.is_on.load(std::memory_order_relaxed); }

/// For the loop's thread of the process's only run. Null makes the steps full.
void set_light(bridge::RunBridge* run);

/// The next few steps are to be full.
inline void wish_for_full_steps() {
  light_steps.wants_full_steps.store(true, std::memory_order_relaxed);
}
/// So is the rest of this one, if the loop's thread asks.
void turn_full();

}  // namespace looptap::interpose
