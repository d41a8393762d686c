// LibTorch's optimizers as the dicts that Python's have. Its own archives match parameters by their
// order, and run code when they load.
#pragma once

#include <looptap/torch/watch.hpp>

#include "torch/state/restoration.hpp"

namespace looptap::state {

/// A parameter's name in the run, or "".
using NameOf = std::function<std::string(const at::Tensor&)>;

// Each throws Error for an optimizer of a class that it does not know.
Dict optimizer_dict(torch::optim::Optimizer& optimizer, const NameOf& name_of);
/// For the optimizer's groups from `first_group` on. The file may have more groups than it has.
void plan_optimizer(Restoration& restoration, const c10::IValue& saved,
                    torch::optim::Optimizer& optimizer, const NameOf& name_of,
                    std::size_t first_group = 0);

std::size_t group_count(const c10::IValue& saved);
/// Whether it is one of LibTorch's own, or derives from one.
bool can_save(torch::optim::Optimizer& optimizer);

}  // namespace looptap::state
