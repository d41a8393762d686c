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

struct OldHook : looptap::Callback {
  static void describe(looptap::Spec<OldHook>& spec) {
    spec.needs(LOOPTAP_TENSORS);
    spec.first_rank_only();
    spec.default_schedule("{steps: {at: [1]}}");
  }
  void start() override {
    on_tensors(LOOPTAP_ON_OUTPUTS, [this](const looptap::TensorEvent& call) {
      const looptap::TensorRef output = call.tensors().ref(call.tensors().begin()->tensor);
      host().info(std::string(call.type()) + " gives " + std::to_string(output.values().size()) +
                  " of " + output.info().dtype);
    });
    on("batch_end", [this](const looptap::Event&) {
      host().info(std::to_string(parameters().size()) + " parameters");
    });
  }
};

struct OldStore : looptap::Store {
  static void describe(looptap::Spec<OldStore>& spec) { spec.scheme("old"); }
  void put(const looptap::Artifact& artifact) override {
    host().info(std::string("got ") + artifact.name);
  }
};

}  // namespace

#ifdef BUILD_SCHEDULE
LOOPTAP_PLUGIN(OldSchedule, "old_schedule")
#elif defined(BUILD_HANDLER)
LOOPTAP_PLUGIN(OldHandler, "old_handler")
#elif defined(BUILD_HOOK)
LOOPTAP_PLUGIN(OldHook, "old_hook")
#elif defined(BUILD_STORE)
LOOPTAP_PLUGIN(OldStore, "old_store")
#else
LOOPTAP_PLUGIN(OldCallback, "old_callback")
#endif
