// Logs the loop's throughput, as Composer's SpeedMonitor does.
#include <chrono>
#include <deque>

#include "monitors/times.hpp"

namespace {

using looptap::Event;
using looptap::Position;
using Clock = std::chrono::steady_clock;

struct SpeedMonitor : looptap::Callback {
  std::int64_t window_size = 100;
  std::optional<double> flops_per_batch;
  std::optional<double> gpu_flops_available;
  std::string time_unit = "hours";

  static void describe(looptap::Spec<SpeedMonitor>& spec) {
    spec.summary("Logs steps, samples and tokens a second, and the time spent so far.");
    spec.option("window_size", &SpeedMonitor::window_size, "Steps that a rate is averaged over.")
        .min(1);
    spec.option("flops_per_batch", &SpeedMonitor::flops_per_batch,
                "The floating-point operations of one rank's step, for throughput/flops_per_sec.")
        .min(1);
    spec.option("gpu_flops_available", &SpeedMonitor::gpu_flops_available,
                "One device's peak FLOP/s. With flops_per_batch, it gives throughput/device/mfu.")
        .min(1);
    looptap::plugins::add_time_unit(spec, "The unit of time/train, time/val and time/total.");
  }

  void start() override {
    if (gpu_flops_available && !flops_per_batch)
      host().warning("gpu_flops_available has no effect until you set flops_per_batch");
    on("eval_start", [this](const Event&) { evaluating_since_ = Clock::now(); });
    on("eval_end", [this](const Event&) {
      if (const auto since = std::exchange(evaluating_since_, {}))
        evaluating_ += Clock::now() - *since;
    });
    on("after_load", [this](const Event&) { history_.clear(); });
    on("batch_end", [this](const Event& event) {
      ++steps_heard_;
      log_rates(event.position());
      log_times(event.position());
    });
  }

 private:
  /// On a schedule, the window reaches back to the latest step that is far enough.
  void log_rates(const Position& now) {
    history_.push_back(now);
    while (history_.size() > 1 && now.batch - history_[1].batch >= window_size)
      history_.pop_front();
    const Position& then = history_.front();
    const double seconds = now.total_wct - then.total_wct;
    if (now.batch - then.batch < window_size || seconds <= 0) return;
    const auto rate = [&](std::int64_t Position::* count) {
      return static_cast<double>(now.*count - then.*count) / seconds;
    };
    // The ranks make each step together, but each counts only its own samples.
    const auto ranks = static_cast<double>(host().run().world_size);
    const auto log = [&](const std::string& name, double of_device) {
      if (of_device <= 0) return;
      host().log_metric("throughput/" + name, of_device * ranks);
      host().log_metric("throughput/device/" + name, of_device);
    };
    log("batches_per_sec", rate(&Position::batch) / ranks);
    log("samples_per_sec", rate(&Position::sample));
    log("tokens_per_sec", rate(&Position::token));
    if (!flops_per_batch) return;
    const double flops = *flops_per_batch * rate(&Position::batch);
    log("flops_per_sec", flops);
    if (gpu_flops_available)
      host().log_metric("throughput/device/mfu", flops / *gpu_flops_available);
  }

  void log_times(const Position& now) const {
    const double unit = looptap::plugins::seconds_in(time_unit);
    host().log_metric("time/train", now.total_wct / unit);
    // On a schedule it misses most evaluations, and a sum of the others would mislead.
    if (2 * steps_heard_ <= now.batch - now.first_batch) return;
    host().log_metric("time/val", evaluating_.count() / unit);
    host().log_metric("time/total", (now.total_wct + evaluating_.count()) / unit);
  }

  std::deque<Position> history_;
  std::int64_t steps_heard_ = 0;
  std::optional<Clock::time_point> evaluating_since_;
  std::chrono::duration<double> evaluating_{};
};

}  // namespace

LOOPTAP_PLUGIN(SpeedMonitor, "speed_monitor")
