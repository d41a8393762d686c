// One plugin of each kind, as written for release 0.1.
#include <algorithm>
#include <looptap/plugin.hpp>

namespace {

struct OldSchedule : looptap::Schedule {
  int step = 0;

  static void describe(looptap::Spec<OldSchedule>& spec) {
    spec.option("step", &OldSchedule::step, "The step to record.").required().max(9);
  }
  looptap::Action action(const looptap::Position& position) override {
    return position.batch == step ? looptap::Action::active_and_save : looptap::Action::skip;
  }
};

struct OldHandler : looptap::TraceHandler {
  std::vector<std::string> names;
  std::optional<double> scale;
  std::string seen;

  static void describe(looptap::Spec<OldHandler>& spec) {
    spec.summary("Prints what it sees.");
    spec.option("names", &OldHandler::names, "The records to print.");
    spec.option("scale", &OldHandler::scale, "Multiplies metrics.").min(0);
  }
  void on_records(const looptap::Records& records) override {
    for (const looptap::Record record : records) {
      if (std::count(names.begin(), names.end(), record.name()) == 0) continue;
      seen += " " + std::string(record.name());
      if (!record.is_metric()) continue;
      seen += " " + std::to_string(record.args().number("value").value_or(0) * scale.value_or(1));
    }
  }
  void on_window_close(const looptap::Window& window) override {
    host().info("run " + std::string(host().run().name) + ", step " +
                std::to_string(window.first_batch) + ", " + std::to_string(window.active_steps) +
                " active, " + std::to_string(window.position->batch) + " completed," + seen);
  }
};

struct OldCallback : looptap::Callback {
  static void describe(looptap::Spec<OldCallback>& spec) { spec.guard(); }
  void start() override {
    on("metric", [this](const looptap::Event& event) {
      const double value = event.args().number("value").value_or(1);
      if (value < 0.3) host().request_stop("loss " + std::to_string(value));
    });
  }
};

}  // namespace

#ifdef BUILD_SCHEDULE
LOOPTAP_PLUGIN(OldSchedule, "old_schedule")
#elif defined(BUILD_HANDLER)
LOOPTAP_PLUGIN(OldHandler, "old_handler")
#else
LOOPTAP_PLUGIN(OldCallback, "old_callback")
#endif
