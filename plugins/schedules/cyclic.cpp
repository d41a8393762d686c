// Wait, warm up, record, save; and again.
#include <algorithm>
#include <looptap/plugin.hpp>

namespace {

using looptap::Action;

struct Cyclic : looptap::Schedule {
  std::int64_t skip_first = 0;
  std::int64_t wait = 0;
  std::int64_t warmup = 1;
  std::int64_t active = 4;
  std::int64_t repeat = 1;
  std::string per = "epoch";

  static void describe(looptap::Spec<Cyclic>& spec) {
    spec.summary("Records in cycles of wait, warm-up and active steps.");
    spec.option("skip_first", &Cyclic::skip_first,
                "Steps to skip before the first cycle, and again after a resume.")
        .min(0);
    spec.option("wait", &Cyclic::wait, "Steps to skip at the start of each cycle.").min(0);
    spec.option("warmup", &Cyclic::warmup, "Steps to record but leave out of statistics.").min(0);
    spec.option("active", &Cyclic::active,
                "Steps to record in each cycle. With none, nothing would ever be saved.")
        .min(1);
    spec.option("repeat", &Cyclic::repeat, "How many cycles; 0 for no limit.").min(0);
    spec.option("per", &Cyclic::per, "Whether the cycles start anew in each epoch, or only once.")
        .choices({"epoch", "run"});
  }

  void check() override {
    if (__builtin_add_overflow(wait, warmup, &length_) ||
        __builtin_add_overflow(length_, active, &length_)) {
      throw std::runtime_error("wait, warmup and active add up to more than 64 bits can count");
    }
    restarts_ = per == "epoch";
  }

  Action action(const looptap::Position& at) override {
    const std::int64_t step = steps_before(at);
    if (step < 0 || is_over(step)) return Action::skip;

    const std::int64_t in_cycle = step % length_;
    if (in_cycle < wait) return Action::skip;
    if (in_cycle < wait + warmup) return Action::warmup;
    const bool is_last = in_cycle == length_ - 1 || at.batch_in_epoch == at.epoch_length - 1;
    return is_last ? Action::active_and_save : Action::active;
  }

  Horizon skips_until(const looptap::Position& at) override {
    const std::int64_t step = steps_before(at);
    if (is_over(step)) return {};
    return {at.batch + std::min(step < 0 ? -step : wait - (step % length_), INT64_MAX - at.batch)};
  }

 private:
  /// Since the first cycle began.
  std::int64_t steps_before(const looptap::Position& at) const {
    const std::int64_t since_resume = at.batch - at.first_batch;
    return (restarts_ ? std::min(at.batch_in_epoch, since_resume) : since_resume) - skip_first;
  }
  bool is_over(std::int64_t step) const { return repeat != 0 && step / length_ >= repeat; }

  std::int64_t length_ = 1;
  bool restarts_ = true;
};

}  // namespace

LOOPTAP_PLUGIN(Cyclic, "cyclic")
