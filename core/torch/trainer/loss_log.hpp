#pragma once

#include <looptap/torch/trainer.hpp>

#include "bridge/run_bridge.hpp"
#include "torch/device/accelerator.hpp"
#include "torch/device/late_values.hpp"

namespace looptap {

/// Logs each step's loss, without waiting for an accelerator.
class Trainer::LossLog {
 public:
  LossLog(Run& run, Marks marks) : run_(run), marks_(marks) {}

  /// Call it during a step. Returns the latest loss that is known.
  double add(const at::Tensor& loss) {
    // The first is read at once, so that the run knows in time not to infer the loss too.
    if (!latest_ || !device::is_accelerator(loss.device())) {
      (run_.*marks_.log)("loss", latest_.emplace(loss.item<double>()));
    } else {
      waiting_.emplace_back(late_.read(loss), run_.position().batch);
      log(false);
    }
    return latest_.value_or(0);
  }

  /// Logs those that have arrived; or all, after waiting.
  void log(bool waits) {
    late_.collect(waits);
    while (!waiting_.empty()) {
      const auto [value, step] = std::pair(*waiting_.front().first, waiting_.front().second);
      if (!value) return;
      waiting_.pop_front();
      latest_ = value;
      bridge::of(run_).log_late("loss", *value, step);
    }
  }

 private:
  Run& run_;
  Marks marks_;
  device::LateValues late_;
  std::deque<std::pair<infer::LossValue::Later, std::int64_t>> waiting_;
  std::optional<double> latest_;
};

}  // namespace looptap
