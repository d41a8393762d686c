// Tells tensor hooks of an optimizer's update.
#pragma once

#include <deque>

#include "bridge/framework.hpp"
#include "torch/watch/optimizer_view.hpp"
#include "torch/watch/tensor_handles.hpp"

namespace looptap {

/// It belongs to the loop's thread.
class Updates {
 public:
  void add_hook(std::shared_ptr<bridge::TensorHook> hook);
  bool is_wanted() const;
  /// Without `names`, the hooks get no parameters.
  void show(const OptimizerView& optimizer, const std::string& name, const TensorHandles* names);

 private:
  std::vector<std::shared_ptr<bridge::TensorHook>> hooks_;
  // Kept between calls, which come at every step.
  std::vector<looptap_parameter> parameters_;
  std::deque<std::string> made_up_names_;
};

}  // namespace looptap
