#pragma once

#include <torch/csrc/autograd/function_hook.h>

namespace looptap::hooks {

/// An autograd hook that changes nothing, so that a compiled backward pass can leave it out. By
/// default, the compiler refuses a graph with a hook that it does not know.
template <class Hook>
struct ObservingHook : Hook {
  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& /*args*/) const override {}
};

}  // namespace looptap::hooks
