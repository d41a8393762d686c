// Names the time in which the loop's thread waits for an accelerator.
#pragma once

#include "bridge/run_bridge.hpp"
#include "torch/infer/forward_frames.hpp"

namespace looptap::infer {

/// It belongs to the loop's thread.
class DeviceWaits {
 public:
  explicit DeviceWaits(Run& run) : run_(run), split_(bridge::of(run).time_split()) {}

  bool is_waiting() const { return is_waiting_; }

  void begin() {
    is_waiting_ = true;
    split_.enter_aside(Share::device_wait);
    if (!run_.is_recording() && steps_to_learn_ == 0) return;
    const std::string& line = finder_.find().line;
    span_ = run_.span(line.empty() ? "device_wait" : "device_wait " + line, "wait");
  }
  void end() {
    span_.end();
    split_.leave();
    is_waiting_ = false;
    bridge::of(run_).read_device_times();
  }

  /// The lines of the first steps' waits are looked up before they are needed.
  void end_step() {
    steps_to_learn_ > 0 ? finder_.wait_for_names() : finder_.look_up();
    steps_to_learn_ = std::max(steps_to_learn_ - 1, 0);
  }

 private:
  Run& run_;
  TimeSplit& split_;
  ForwardFinder finder_;
  Span span_;
  int steps_to_learn_ = 2;
  bool is_waiting_ = false;
};

}  // namespace looptap::infer
