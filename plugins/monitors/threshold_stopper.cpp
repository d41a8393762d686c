// Stops the loop when a metric is good enough, as Composer's ThresholdStopper does.
#include "monitors/stopper.hpp"

namespace {

struct ThresholdStopper : looptap::plugins::Stopper {
  double threshold = 0;
  bool stop_on_batch = false;

  static void describe(looptap::Spec<ThresholdStopper>& spec) {
    spec.summary("Stops the loop when a metric has passed a threshold.");
    add_options(spec);
    spec.option("threshold", &ThresholdStopper::threshold, "Stop at a value better than this.")
        .required();
    spec.option("stop_on_batch", &ThresholdStopper::stop_on_batch,
                "Judge a training metric after each step, and not only after each epoch.");
  }

  void start() override { follow_metric(stop_on_batch); }

 private:
  std::string judge(double value, const looptap::Position& /*at*/) override {
    if (!is_better(value, threshold)) return "";
    return fmt::format("{} is {:.6g}, which is past {:g}", name(), value, threshold);
  }
  const char* way_to_judge_steps() const override { return "set stop_on_batch: true"; }
};

}  // namespace

LOOPTAP_PLUGIN(ThresholdStopper, "threshold_stopper")
