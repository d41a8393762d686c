// Reads numbers from an accelerator without waiting for it.
#pragma once

#include <ATen/core/Tensor.h>

#include <deque>

#include "infer/rounds.hpp"
#include "torch/device/accelerator.hpp"

namespace looptap::device {

/// For one thread at a time.
class LateValues {
 public:
  /// Queues a copy of a tensor of one element. The result is filled in by a later collect().
  infer::LossValue::Later read(const at::Tensor& number);
  /// Fills in those that have arrived; or all, after waiting.
  void collect(bool waits);

 private:
  struct Copy {
    at::Tensor on_host;
    OwnedEvent event;
    std::shared_ptr<std::optional<double>> value;
  };
  void queue(const at::Tensor& number, const std::shared_ptr<std::optional<double>>& value);

  std::deque<Copy> on_their_way_;
  std::vector<Copy> spare_;
};

}  // namespace looptap::device
