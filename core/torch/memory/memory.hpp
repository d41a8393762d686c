// Follows the tensors' memory for the plugin that asks for it, through LOOPTAP_MEMORY.
#pragma once

#include <torch/csrc/autograd/function.h>

#include "torch/origins/places.hpp"

namespace looptap::memory {

const looptap_memory& table();

extern constinit std::atomic<bool> has_follower;
/// While this is false, the functions below need not be called.
inline bool is_followed() { return has_follower.load(std::memory_order_relaxed); }

// ---- From the run, on the loop's thread ----

/// Returns whether it is time to call watch() again, since parameters can be moved or replaced.
bool begin_step(std::int64_t batch);
void end_step();
void watch(const std::vector<origins::NamedModel>& models, const WeakTensors& parameters,
           const WeakTensors& buffers);
/// A result that records a gradient has been made.
void see_node(const torch::autograd::Node& node);

}  // namespace looptap::memory
