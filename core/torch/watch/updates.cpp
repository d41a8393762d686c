#include "torch/watch/updates.hpp"

#include <algorithm>

#include "torch/device/accelerator.hpp"
#include "torch/tensors/plain.hpp"

namespace looptap {

void Updates::add_hook(std::shared_ptr<bridge::TensorHook> hook) {
  if ((hook->moments & LOOPTAP_ON_UPDATE) != 0) hooks_.push_back(std::move(hook));
}

bool Updates::is_wanted() const {
  return std::ranges::any_of(hooks_, [](auto& hook) { return hook->wants(LOOPTAP_ON_UPDATE); }) &&
         !device::is_capturing();
}

void Updates::show(const OptimizerView& optimizer, const std::string& name,
                   const TensorHandles* names) {
  std::size_t index = 0;
  for (std::size_t group = 0; group < optimizer.groups(); ++group) {
    parameters_.clear();
    made_up_names_.clear();
    for (const at::Tensor& each : optimizer.parameters(group)) {
      const std::size_t place = index++;
      if (names == nullptr || !each.defined() || !each.requires_grad() || !is_plain(each)) continue;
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
                                     optimizer.type().c_str(),
                                     nullptr,
                                     static_cast<std::int64_t>(group),
                                     nullptr,
                                     0,
                                     nullptr,
                                     0,
                                     parameters_.data(),
                                     parameters_.size(),
                                     optimizer.learning_rate(group)};
    for (const auto& hook : hooks_) {
      if (hook->wants(LOOPTAP_ON_UPDATE)) hook->deliver(event);
    }
  }
}

}  // namespace looptap
