// TorchScript modules report their calls through two operators, run at the ends of each forward.
#pragma once

#include <torch/csrc/jit/api/module.h>

namespace looptap::hooks {

/// A module may have several: one for each overload, or for each call that was traced.
std::vector<std::shared_ptr<torch::jit::Graph>> forward_graphs(const torch::jit::Module& module);

/// Rebinds `module` to a clone with taps, unless it has them. The module's own methods are
/// left alone, since other modules of its type share them.
void add_script_taps(torch::jit::Module& module);

}  // namespace looptap::hooks
