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
void plan_optimizer(Restoration& restoration, const c10::IValue& saved,
                    torch::optim::Optimizer& optimizer, const NameOf& name_of);

}  // namespace looptap::state
