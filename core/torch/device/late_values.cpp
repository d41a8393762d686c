#include "torch/device/late_values.hpp"

#include <ATen/DeviceAccelerator.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>

namespace looptap::device {

infer::LossValue::Later LateValues::read(const at::Tensor& number) {
  auto value = std::make_shared<std::optional<double>>();
  unless_failed([&] { queue(number, value); });
  return value;
}

void LateValues::queue(const at::Tensor& number,
                       const std::shared_ptr<std::optional<double>>& value) {
  const at::NoGradGuard no_grad;
  const c10::Stream stream = at::accelerator::getCurrentStream(number.device().index());
  std::erase_if(spare_, [&](const Copy& each) {
    return each.on_host.dtype() != number.dtype() || each.event->device() != number.device();
  });
  if (spare_.empty()) {
    // A copy to memory that is not pinned would wait.
    spare_.push_back({at::empty({}, at::TensorOptions(number.dtype()).pinned_memory(true)),
                      make_event(stream.device_type()), nullptr});
  }
  Copy& copy = on_their_way_.emplace_back(std::move(spare_.back()));
  spare_.pop_back();
  copy.value = value;
  copy.on_host.copy_(number.reshape({}), true);
  copy.event->record(stream);
}

void LateValues::collect(bool waits) {
  if (on_their_way_.empty() || is_off_limits()) return;
  unless_failed([&] {
    if (waits && !on_their_way_.back().event->query()) on_their_way_.back().event->synchronize();
    for (; !on_their_way_.empty(); on_their_way_.pop_front()) {
      Copy& copy = on_their_way_.front();
      if (!copy.event->query()) {
        if (!waits) return;
        copy.event->synchronize();
      }
      *copy.value = copy.on_host.item<double>();
      spare_.push_back(std::move(copy));
    }
  });
}

}  // namespace looptap::device
