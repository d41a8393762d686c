#include "torch/watch/updates.hpp"

#include <torch/optim/optimizer.h>

#include <algorithm>
#include <cmath>

#include "torch/device/accelerator.hpp"

namespace looptap {

static double learning_rate_of(const torch::optim::OptimizerParamGroup& group) {
  try {
    return group.options().get_lr();
  } catch (const c10::Error&) {
    return NAN;  // options of the program's own need not have one
  }
}

void Updates::add_hook(std::shared_ptr<bridge::TensorHook> hook) {
  if ((hook->moments & LOOPTAP_ON_UPDATE) != 0) hooks_.push_back(std::move(hook));
}

bool Updates::is_wanted() const {
  return std::ranges::any_of(hooks_, [](auto& hook) { return hook->wants(LOOPTAP_ON_UPDATE); }) &&
         !device::is_capturing();
}

void Updates::show(const torch::optim::Optimizer& optimizer, const std::string& name,
                   const TensorHandles* names) {
  std::string& type = classes_[&typeid(optimizer)];
  if (type.empty()) {
    type = c10::demangle(typeid(optimizer).name());
    type.erase(0, type.rfind(':', type.find('<')) + 1);
  }
  std::int64_t group_index = 0;
  std::size_t index = 0;
  for (const torch::optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    parameters_.clear();
    made_up_names_.clear();
    for (const at::Tensor& each : group.params()) {
      const std::size_t place = index++;
      if (names == nullptr || !each.defined() || !each.requires_grad()) continue;
      const char* known = names->name_of(each);
      const at::Tensor& gradient = each.grad();
      parameters_.push_back({known != nullptr
                                 ? known
                                 : made_up_names_.emplace_back(c10::str(name, ".", place)).c_str(),
                             to_handle(each), gradient.defined() ? to_handle(gradient) : nullptr});
    }
    const looptap_tensor_event event{sizeof(looptap_tensor_event),
                                     LOOPTAP_ON_UPDATE,
                                     name.c_str(),
                                     type.c_str(),
                                     nullptr,
                                     group_index++,
                                     nullptr,
                                     0,
                                     nullptr,
                                     0,
                                     parameters_.data(),
                                     parameters_.size(),
                                     learning_rate_of(group)};
    for (const auto& hook : hooks_) {
      if (hook->wants(LOOPTAP_ON_UPDATE)) hook->deliver(event);
    }
  }
}

}  // namespace looptap
