// Passes each of LibTorch's calls to the parts of the InferredLoop that it concerns.
#pragma once

#include "torch/interpose/observers.hpp"

namespace looptap::infer {

/// Until this call, inference observes only the making of models and optimizers.
void observe_loops();

/// For a loader whose whole call can be seen.
void follow_fetch(interpose::Call real);

}  // namespace looptap::infer
