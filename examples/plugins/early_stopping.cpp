// A callback that asks the loop to stop when a metric no longer improves.
#include <limits>
#include <looptap/plugin.hpp>

namespace {

struct EarlyStopping : looptap::Callback {
  std::string metric = "eval/loss";
  std::string mode = "min";
  std::int64_t patience = 3;

  static void describe(looptap::Spec<EarlyStopping>& spec) {
    spec.summary("Stops training when a metric no longer improves.");
    spec.option("metric", &EarlyStopping::metric, "The name that the program logs it under.");
    spec.option("mode", &EarlyStopping::mode, "Which way is better.").choices({"min", "max"});
    spec.option("patience", &EarlyStopping::patience, "Values in a row that may fail to improve.")
        .min(1);
  }

  void start() override {
    on("metric", [this](const looptap::Event& event) {
      if (event.args().text("name") == metric) judge(event.args().number("value").value_or(0));
    });
  }

  void close() override {
    if (!seen_) host().warning("'" + metric + "' was never logged");
  }

 private:
  void judge(double value) {
    seen_ = true;
    const double score = mode == "min" ? -value : value;
    if (score > best_) {  // false for a NaN
      best_ = score;
      misses_ = 0;
    } else if (++misses_ >= patience) {
      host().request_stop(metric + " has not improved " + std::to_string(misses_) +
                          " times in a row");
    }
  }

  double best_ = -std::numeric_limits<double>::infinity();
  std::int64_t misses_ = 0;
  bool seen_ = false;
};

}  // namespace

LOOPTAP_PLUGIN(EarlyStopping, "early_stopping")
