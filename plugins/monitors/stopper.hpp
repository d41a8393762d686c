// What early_stopper and threshold_stopper share: following one metric, and ending the loop.
#pragma once

#include <fmt/format.h>

#include <cstdlib>
#include <looptap/plugin.hpp>

#include "support/text/text.hpp"

namespace looptap::plugins {

class Stopper : public Callback {
 public:
  std::string monitor;
  std::string dataloader_label;
  std::optional<std::string> comp;
  bool exit = false;

  void close() override {
    if (!latest_) {
      host().warning(fmt::format("'{}' was never logged, so it could not stop the loop", name()));
    } else if (!has_judged_) {
      host().warning(fmt::format("it judges '{}' when an epoch ends, and the loop marks none; {}",
                                 name(), way_to_judge_steps()));
    }
  }

 protected:
  template <class P>
  static void add_options(Spec<P>& spec) {
    spec.option("monitor", &Stopper::monitor, "The metric, as in loss or accuracy.").required();
    spec.option(
            "dataloader_label", &Stopper::dataloader_label,
            "What its name begins with: eval for eval/accuracy. With train, it needs no prefix.")
        .required();
    spec.option("comp", &Stopper::comp,
                "Which way is better. If null, less for a loss, an error or a perplexity.")
        .choices({"less", "lt", "greater", "gt"});
    spec.option("exit", &Stopper::exit,
                "If the loop does not check should_stop(), call exit(0) before its next step. The "
                "code after the loop then does not run, so list the checkpoint callback too.");
  }

  /// Call it in start(). An evaluation's metric is judged when it is logged, and a training one at
  /// the end of each epoch, or of each step.
  void follow_metric(bool judges_steps) {
    on("metric", [this](const Event& event) {
      if (!is_monitored(event.args().text("name").value_or(""))) return;
      latest_ = event.args().number("value");
      if (dataloader_label != "train") judge_latest(event.position());
    });
    if (dataloader_label == "train") {
      on(judges_steps ? "batch_end" : "epoch_end",
         [this](const Event& event) { judge_latest(event.position()); });
    }
    on("batch_start", [this](const Event&) { see_step(); });
  }

  bool is_better(double value, double other) const {
    const std::string name = lower(monitor);
    const auto has = [&](const char* word) { return name.find(word) != name.npos; };
    const bool wants_less =
        comp ? comp->front() == 'l' : has("loss") || has("error") || has("perplexity");
    return wants_less ? value < other : value > other;
  }

  std::string name() const {
    return dataloader_label == "train" ? monitor : dataloader_label + "/" + monitor;
  }

  /// Why the loop should stop, or "".
  virtual std::string judge(double value, const Position& at) = 0;
  virtual const char* way_to_judge_steps() const = 0;

 private:
  bool is_monitored(std::string_view logged) const {
    if (!logged.ends_with(monitor)) return false;
    logged.remove_suffix(monitor.size());
    if (logged.starts_with("metrics/")) logged.remove_prefix(8);  // as Composer logs them
    return logged.empty() ? dataloader_label == "train" : logged == dataloader_label + "/";
  }

  void judge_latest(const Position& at) {
    if (!latest_ || steps_since_request_ >= 0) return;
    has_judged_ = true;
    const std::string reason = judge(*latest_, at);
    if (reason.empty()) return;
    steps_since_request_ = 0;
    host().request_stop(reason);
    if (exit) host().emit("checkpoint_request");
  }

  void see_step() {
    // A loop may check only once an epoch, so a few more steps prove nothing.
    constexpr std::int64_t steps_before_warning = 10;
    if (steps_since_request_ < 0) return;
    if (exit) std::exit(0);  // NOLINT(concurrency-mt-unsafe)
    if (++steps_since_request_ == steps_before_warning)
      host().warning("the loop goes on. If it never checks run.should_stop(), set `exit: true`");
  }

  std::optional<double> latest_;
  bool has_judged_ = false;
  std::int64_t steps_since_request_ = -1;
};

}  // namespace looptap::plugins
