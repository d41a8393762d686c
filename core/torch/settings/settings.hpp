// LOOPTAP_SETTINGS, and what the interposers ask of it.
#pragma once

#include <ATen/core/Tensor.h>
#include <looptap/abi.h>

#include <atomic>

namespace torch::optim {
class Optimizer;
}

namespace looptap::settings {

const looptap_settings& table();

inline constinit std::atomic<bool> fuses_updates{false};
/// Notes whether the optimizer's updates could be fused.
void see_step(const torch::optim::Optimizer& optimizer);
bool has_seen_fusable_step();

/// In place of the step of the class that is named. Returns false, and has changed nothing, unless
/// all of it can be fused. A step that makes the optimizer's state never is.
bool fuse_step(const torch::optim::Optimizer& optimizer, std::string_view name);

/// What a convolution is to get in place of `input`. Undefined if that will do.
at::Tensor relaid_input(const at::Tensor& input);

}  // namespace looptap::settings
