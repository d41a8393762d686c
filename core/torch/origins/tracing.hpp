// Traces NaNs and infinities to the operators that made them, for the hooks that ask for it with
// LOOPTAP_TRACE_ORIGINS. Any thread may call these functions.
#pragma once

#include "bridge/framework.hpp"
#include "torch/origins/places.hpp"

namespace looptap::origins {

/// Throws Error if there are too many.
void add_hook(std::shared_ptr<bridge::TensorHook> hook);
void remove_hook(const bridge::TensorHook& hook) noexcept;
void watch(std::vector<NamedModel> models, const WeakTensors& parameters,
           const WeakTensors& buffers);
void begin_step(std::int64_t batch);
void end_step(bool is_last);

/// Why light steps could not notice a NaN, or "".
std::string obstacle_to_tripwires();
void set_light(bool is_light);
/// As find_origin in abi.h.
const char* find_origin(std::uint32_t of, const looptap_tensor* tensor, looptap_origin_fn use,
                        void* user);

}  // namespace looptap::origins
