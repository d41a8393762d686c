// A few steps every so often, however fast the steps are.
#include <looptap/plugin.hpp>

namespace {

using looptap::Action;

struct Timed : looptap::Schedule {
  double every_seconds = 600;
  std::int64_t skip_first = 0;
  std::int64_t warmup = 1;
  std::int64_t active = 4;

  static void describe(looptap::Spec<Timed>& spec) {
    spec.summary("Records a few steps at the start, and again every so many seconds.");
    spec.option("every_seconds", &Timed::every_seconds,
                "Training time from the start of one window to the start of the next.")
        .min(0);
    spec.option("skip_first", &Timed::skip_first,
                "Steps to skip before the first window, and again after a resume.")
        .min(0);
    spec.option("warmup", &Timed::warmup, "Warm-up steps in each window.").min(0);
    spec.option("active", &Timed::active, "Steps to record in each window.").min(1);
  }

  Action action(const looptap::Position& at) override {
    if (at.first_batch != resumed_at_ || (window_ && at.batch < window_->batch)) {
      resumed_at_ = at.first_batch;
      window_.reset();
    }
    if (at.batch - at.first_batch < skip_first) return Action::skip;
    if (!window_ ||
        (active_steps_before(at) >= active && at.total_wct >= window_->total_wct + every_seconds)) {
      window_ = at;
    }
    const std::int64_t done = active_steps_before(at);
    if (done >= active) return Action::skip;
    if (done < 0) return Action::warmup;
    return done == active - 1 ? Action::active_and_save : Action::active;
  }

  Horizon skips_until(const looptap::Position& at) override {
    if (window_) return {.total_wct = window_->total_wct + every_seconds};
    return {at.first_batch + std::min(skip_first, INT64_MAX - at.first_batch)};
  }

 private:
  std::int64_t active_steps_before(const looptap::Position& at) const {
    return at.batch - window_.value_or(at).batch - warmup;
  }

  std::optional<looptap::Position> window_;  // where the latest one began
  std::int64_t resumed_at_ = 0;
};

}  // namespace

LOOPTAP_PLUGIN(Timed, "timed")
