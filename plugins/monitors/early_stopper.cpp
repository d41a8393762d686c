// Stops the loop when a metric no longer improves, as Composer's EarlyStopper does.
#include "monitors/stopper.hpp"
#include "monitors/times.hpp"

namespace {

using looptap::plugins::TrainingTime;

struct EarlyStopper : looptap::plugins::Stopper {
  double min_delta = 0;
  std::string patience = "1";

  static void describe(looptap::Spec<EarlyStopper>& spec) {
    spec.summary("Stops the loop when a metric no longer improves.");
    add_options(spec);
    spec.option("min_delta", &EarlyStopper::min_delta, "A smaller change is no improvement.");
    spec.option("patience", &EarlyStopper::patience,
                "Stop once the best value is older than this: epochs, or steps as in 500ba.");
  }

  void check() override { patience_ = TrainingTime::parse("patience", patience, "ep"); }
  void start() override {
    follow_metric(!patience_.is_in_epochs);
    on("epoch_start", [this](const looptap::Event&) { has_epochs_ = true; });
  }

 private:
  std::string judge(double value, const looptap::Position& at) override {
    // In a loop that marks no epochs, each evaluation stands for one.
    const bool counts_values = patience_.is_in_epochs && at.epoch == 0 && !has_epochs_;
    const std::int64_t now = counts_values ? ++values_ : patience_.of(at);
    if (!best_ || std::isnan(*best_) ||
        (is_better(value, *best_) && std::abs(value - *best_) > std::abs(min_delta))) {
      best_ = value;
      best_at_ = now;
    }
    if (now - best_at_ <= patience_.count) return "";
    const char* unit = patience_.is_in_epochs ? "epochs" : "steps";
    return fmt::format("{} has not improved on {:.6g} for {} {}", name(), *best_, now - best_at_,
                       counts_values ? "evaluations" : unit);
  }
  const char* way_to_judge_steps() const override { return "give patience in steps, as in 500ba"; }

  TrainingTime patience_;
  std::optional<double> best_;
  std::int64_t best_at_ = 0;
  std::int64_t values_ = 0;
  bool has_epochs_ = false;
};

}  // namespace

LOOPTAP_PLUGIN(EarlyStopper, "early_stopper")
