// Reads the losses of backward passes, and logs each step's once they are known.
#pragma once

#include <cmath>
#include <deque>

#include "bridge/run_bridge.hpp"
#include "torch/device/accelerator.hpp"
#include "torch/device/late_values.hpp"
#include "torch/interpose/light_steps.hpp"
#include "torch/tensors/plain.hpp"

namespace looptap::infer {

/// It belongs to the loop's thread.
class Losses {
 public:
  /// Callbacks that act on a metric must not mix an inferred loss with one that the program logs
  /// later, so they hear of none if it `may_log_loss`.
  Losses(Run& run, bool may_log_loss)
      : run_(run), bridge_(bridge::of(run)), may_log_loss_(may_log_loss) {}

  /// Whether it is one float that can be read from memory.
  static bool is_at_hand(const at::Tensor& loss) {
    return loss.defined() && loss.numel() == 1 && loss.scalar_type() == at::kFloat &&
           loss.is_cpu() && is_plain(loss) && loss.has_storage() && !loss.is_neg();
  }

  /// Empty unless each is a single number.
  std::optional<LossValue> read(at::TensorList losses) {
    LossValue sum;
    for (const at::Tensor& loss : losses) {
      if (!loss.defined() || loss.numel() != 1 || !loss.is_floating_point() || !is_plain(loss))
        return std::nullopt;
      if (device::is_accelerator(loss.device())) {
        sum.later.push_back(late_.read(loss));
      } else if (!loss.is_cpu()) {
        return std::nullopt;
      } else {
        sum.known += is_at_hand(loss) ? *loss.const_data_ptr<float>() : loss.item<double>();
      }
    }
    return sum;
  }

  void add(std::string name, LossValue value, std::int64_t step) {
    waiting_.push_back({std::move(name), std::move(value), step});
  }
  /// A step's only loss. Unless it `waits` for the next log(), it is logged now.
  void add_known(double loss, std::int64_t step, bool waits) {
    if (!waits && waiting_.empty())
      return bridge_.log_inferred_loss("loss", loss, step, !may_log_loss_);
    add("loss", {loss}, step);
    if (!waits) log();
  }
  bool has_any() const { return !waiting_.empty(); }
  bool may_log_loss() const { return may_log_loss_; }

  /// Logs those that are known; or all, after waiting for the device.
  void log(bool waits = false) {
    late_.collect(waits);
    while (!waiting_.empty()) {
      const std::optional<double> value = waiting_.front().value.get();
      if (!value) return;
      const Waiting loss = std::move(waiting_.front());
      waiting_.pop_front();
      bridge_.log_inferred_loss(loss.name, *value, loss.step, !may_log_loss_);
      if (loss.value.later.empty() || std::isfinite(*value)) continue;
      // Light steps scan nothing on a device, so this is how they notice a NaN there.
      interpose::turn_full();
      bridge_.deferring(
          [&] { run_.emit("non_finite_device_loss", {{"step", loss.step}, {"value", *value}}); });
    }
  }

 private:
  struct Waiting {
    std::string name;
    LossValue value;
    std::int64_t step;
  };

  Run& run_;
  bridge::RunBridge& bridge_;
  const bool may_log_loss_;
  device::LateValues late_;
  std::deque<Waiting> waiting_;
};

}  // namespace looptap::infer
