// Tells whether an optimizer of an unmodified program still exists.
#pragma once

#include <functional>

namespace torch::optim {
class Optimizer;
}

namespace looptap::preload {

/// Call it inside the optimizer's constructor, before the program can refer to its defaults.
void track_life(torch::optim::Optimizer& optimizer);

/// A function that says whether this optimizer is still at this address. Empty if that cannot be
/// known, as for one with options of the program's own.
std::function<bool()> presence_of(torch::optim::Optimizer& optimizer);

}  // namespace looptap::preload
