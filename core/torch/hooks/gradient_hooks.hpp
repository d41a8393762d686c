// The gradients at a call's outputs and inputs. They come from hooks on the autograd nodes that the
// call made, so the graph, and with it every result, stays as it would have been.
#pragma once

#include "torch/hooks/module_events.hpp"

namespace looptap::hooks {

/// Call it before the forward, which may change its inputs in place.
void note_input_edges(Frame& frame);
void hook_gradients(ModuleEvents& events, const CallName& call, const Frame& frame,
                    const Tensors& outputs);
/// A tap is a call that returns its one input.
void hook_tap_gradient(ModuleEvents& events, const CallName& call, const at::Tensor& tensor);

}  // namespace looptap::hooks
