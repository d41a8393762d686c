#pragma once

#include <atomic>

namespace torch::nn {
class Module;
}

namespace looptap::infer {

/// If set, it is called whenever the program makes an optimizer, a backward pass or an update.
extern constinit std::atomic<void (*)()> before_training;

/// A built-in module's forward begins. If this returns true, the loop's end_module() is due.
bool see_module_call(const torch::nn::Module& module);

}  // namespace looptap::infer
