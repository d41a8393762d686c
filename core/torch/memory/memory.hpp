// Follows the tensors' memory for the plugin that asks for it, through LOOPTAP_MEMORY.
#pragma once

#include "torch/hooks/tree/module_tree.hpp"
#include "torch/interpose/observers.hpp"

namespace looptap::memory {

const looptap_memory& table();

/// While this is false, the functions below need not be called.
inline bool is_followed() { return interpose::is_observed(interpose::Layer::memory); }

// ---- From the run, on the loop's thread ----

/// Returns whether it is time to call watch() again, since parameters can be moved or replaced.
bool begin_step(std::int64_t batch);
void end_step();
void set_light(bool is_light);
void watch(const std::vector<hooks::NamedModel>& models, const WeakTensors& parameters,
           const WeakTensors& buffers);

}  // namespace looptap::memory
