// Logs the norms of the gradients, as Composer's OptimizerMonitor does.
#include <cmath>
#include <map>

#include "support/debug/step_gradients.hpp"

namespace {

using looptap::Event;
using looptap::Parameters;

struct OptimizerMonitor : looptap::GradientCallback {
  bool log_optimizer_metrics = true;
  std::int64_t batch_log_interval = 10;

  static void describe(looptap::Spec<OptimizerMonitor>& spec) {
    spec.summary("Logs the L2 norm of each parameter's gradient, and of all together.");
    spec.option("log_optimizer_metrics", &OptimizerMonitor::log_optimizer_metrics,
                "Also log each parameter's own norm.");
    spec.option("batch_log_interval", &OptimizerMonitor::batch_log_interval,
                "Steps between two measurements.")
        .min(1);
  }

  void start() override {
    follow_gradients();
    on("batch_start", [this](const Event& event) {
      is_due_ = (event.position().batch + 1) % batch_log_interval == 0;
      norms_.clear();
    });
    on("batch_end", [this](const Event&) { log(); });
  }

 private:
  struct Norms {
    double gradient;
    double value;
  };

  void on_first_update() override { norms_.clear(); }
  bool wants_backward() override { return is_due_; }
  void on_update(const Parameters& group, std::string_view /*optimizer*/) override {
    if (is_due_) on_backward(group);
  }
  void on_backward(const Parameters& all) override {
    std::vector<const char*> names;
    std::vector<const looptap_tensor*> handles;
    for (const looptap_parameter& each : all) {
      if (each.gradient == nullptr) continue;
      names.push_back(each.name);
      handles.push_back(each.gradient);
      if (log_optimizer_metrics) handles.push_back(each.value);
    }
    std::vector<looptap_statistics> measured(handles.size());
    looptap::throw_if_failed(
        tensors()->statistics(handles.data(), nullptr, handles.size(), measured.data()));
    auto next = measured.begin();
    for (const char* name : names)
      norms_[name] = {next++->norm, log_optimizer_metrics ? next++->norm : 0};
  }

  void log() {
    is_due_ = false;
    if (norms_.empty()) return;
    double global = 0;
    for (const auto& [name, norm] : norms_) {
      host().log_metric("l2_norm/grad/" + name, norm.gradient);
      if (log_optimizer_metrics) host().log_metric("l2_norm/param/" + name, norm.value);
      global = std::hypot(global, norm.gradient);
    }
    host().log_metric("l2_norm/grad/global", global);
  }

  bool is_due_ = false;
  std::map<std::string, Norms> norms_;
};

}  // namespace

LOOPTAP_PLUGIN(OptimizerMonitor, "optimizer_monitor")
