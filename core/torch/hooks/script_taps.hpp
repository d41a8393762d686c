// TorchScript modules report their calls through two operators, put at the ends of each forward.
#pragma once

#include <torch/csrc/jit/api/module.h>

namespace looptap::hooks {

/// A module may have several: one for each overload, or for each call that was traced.
std::vector<std::shared_ptr<torch::jit::Graph>> forward_graphs(const torch::jit::Module& module);

/// Rebinds `module` to a clone with taps, unless it has them. Editing the module itself would do
/// nothing once it has run, since its executor keeps a copy of the graph.
void add_script_taps(torch::jit::Module& module);

}  // namespace looptap::hooks
