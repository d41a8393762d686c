// Notes which of LibTorch's schedulers the program steps, so that a checkpoint can say which it
// lacks.
#pragma once

#include <set>

namespace looptap::hooks {

/// The addresses of those that have stepped since the last call.
std::set<const void*> take_stepped_schedulers();

}  // namespace looptap::hooks
