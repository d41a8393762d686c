// Finds the gradients that a step trains on, in a loop with or without one of LibTorch's
// optimizers.
#pragma once

#include <looptap/plugin.hpp>

namespace looptap {

/// A callback that derives from it gets the gradients as an optimizer saw them: accumulated,
/// unscaled and clipped. Where it sees no optimizer, it gets those after each backward pass.
class GradientCallback : public Callback {
 protected:
  /// Call it in start().
  void follow_gradients() {
    on_tensors(LOOPTAP_ON_UPDATE, [this](const TensorEvent& event) {
      if (event.parameters().size() == 0) return;
      if (!std::exchange(has_optimizer_, true)) on_first_update();
      on_update(event.parameters(), event.path());
    });
    on("after_backward", [this](const Event&) {
      if (!has_optimizer_ && tensors() != nullptr && wants_backward()) on_backward(parameters());
    });
  }

  /// What on_backward was given so far is to be forgotten.
  virtual void on_first_update() = 0;
  virtual void on_update(const Parameters& group, std::string_view optimizer) = 0;
  /// Asked first, since listing the parameters takes time.
  virtual bool wants_backward() = 0;
  virtual void on_backward(const Parameters& all) = 0;

 private:
  bool has_optimizer_ = false;
};

}  // namespace looptap
