#pragma once

#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/graph_task.h>

#include <memory>
#include <utility>

namespace looptap::hooks {

/// From an autograd hook: calls `action(true)` when the running backward pass ends, or
/// `action(false)` if it throws. Only the first may throw in turn.
template <class Action>
void at_end_of_pass(Action action) {
  // A pass that throws skips its callbacks, but it does destroy them.
  struct Once {
    explicit Once(Action given) : action(std::move(given)) {}
    Once(const Once&) = delete;
    Once& operator=(const Once&) = delete;
    ~Once() {
      if (!has_run) action(false);
    }
    Action action;
    bool has_run = false;
  };
  torch::autograd::Engine::get_default_engine().queue_callback(
      [once = std::make_shared<Once>(std::move(action))] {
        once->has_run = true;
        once->action(true);
      });
}

}  // namespace looptap::hooks
