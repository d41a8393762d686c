// Logs how long training will still take, as Composer's RuntimeEstimator does.
#include <algorithm>
#include <chrono>

#include "monitors/times.hpp"

namespace {

using looptap::Event;
using looptap::Position;
using Clock = std::chrono::steady_clock;

struct RuntimeEstimator : looptap::Callback {
  std::optional<std::string> max_duration;
  std::int64_t skip_batches = 1;
  std::string time_unit = "hours";

  static void describe(looptap::Spec<RuntimeEstimator>& spec) {
    spec.summary("Logs the time that training has left, which `looptap watch` shows.");
    spec.option("max_duration", &RuntimeEstimator::max_duration,
                "How long the loop trains, as in 1000ba or 3ep. looptap::Trainer says so itself.");
    spec.option("skip_batches", &RuntimeEstimator::skip_batches,
                "Slow first steps, which the estimate leaves out.")
        .min(0);
    looptap::plugins::add_time_unit(spec, "The unit of time/remaining_estimate.");
  }

  void check() override {
    if (!max_duration) return;
    const auto limit = looptap::plugins::TrainingTime::parse("max_duration", *max_duration, "ep");
    (limit.is_in_epochs ? epochs_ : steps_) = static_cast<double>(limit.count);
  }

  void start() override {
    on("max_duration", [this](const Event& event) {
      if (max_duration) return;
      epochs_ = event.args().number("epochs").value_or(0);
      steps_ = event.args().number("steps").value_or(0);
    });
    on("batch_start", [this](const Event& event) {
      const Position& at = event.position();
      if (!began_ && at.batch - at.first_batch >= skip_batches) began_ = {Clock::now(), at.batch};
    });
    on("batch_end", [this](const Event& event) { estimate(event.position()); });
  }

  void close() override {
    if (!began_ || has_estimated_) return;
    host().warning(epochs_ > 0 ? "there was no estimate, since no epoch's length was known; give "
                                 "max_duration in steps, as in 1000ba"
                               : "there was no estimate, since the loop's length is not known; set "
                                 "max_duration, as in 1000ba");
  }

 private:
  struct Moment {
    Clock::time_point time;
    std::int64_t step;
  };

  /// Infinite if it is not known.
  double last_step(const Position& at) const {
    const double per_epoch = at.epoch > 0 ? static_cast<double>(at.batch - at.batch_in_epoch) /
                                                static_cast<double>(at.epoch)
                                          : static_cast<double>(at.epoch_length);
    const double by_epochs = epochs_ * per_epoch;
    if (epochs_ > 0 && by_epochs == 0) return HUGE_VAL;
    return std::min(by_epochs > 0 ? by_epochs : HUGE_VAL, steps_ > 0 ? steps_ : HUGE_VAL);
  }

  /// By the wall clock, so that evaluations and checkpoints count at the rate that they have come.
  void estimate(const Position& at) {
    const double steps_left = last_step(at) - static_cast<double>(at.batch);
    if (!began_ || at.batch <= began_->step || std::isinf(steps_left)) return;
    const std::chrono::duration<double> passed = Clock::now() - began_->time;
    const double seconds =
        std::max(steps_left, 0.0) * passed.count() / static_cast<double>(at.batch - began_->step);
    host().log_metric("time/remaining_estimate", seconds / looptap::plugins::seconds_in(time_unit));
    host().log_metric("time/remaining_seconds", seconds);
    has_estimated_ = true;
  }

  double epochs_ = 0;
  double steps_ = 0;
  std::optional<Moment> began_;
  bool has_estimated_ = false;
};

}  // namespace

LOOPTAP_PLUGIN(RuntimeEstimator, "runtime_estimator")
