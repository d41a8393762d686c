// Tells whether an optimizer that the program has not watched still exists.
#pragma once

#include <functional>

namespace torch::optim {
class Optimizer;
}

namespace looptap::infer {

/// Call it inside the optimizer's constructor, before the program can refer to its defaults.
void track_life(torch::optim::Optimizer& optimizer);

/// A function that says whether this optimizer is still at this address. Empty if that cannot be
/// known, as for one with options of the program's own.
std::function<bool()> presence_of(torch::optim::Optimizer& optimizer);
/// Likewise, a function that says whether it has been destroyed, wherever it was moved to.
std::function<bool()> death_of(const torch::optim::Optimizer& optimizer);
/// An address that stands for the optimizer, and that a move takes along.
const void* defaults_of(const torch::optim::Optimizer& optimizer);

}  // namespace looptap::infer
