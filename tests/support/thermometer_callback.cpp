// Records facts for the rule `hot`.
#include <looptap/plugin.hpp>

namespace {

struct Thermometer : looptap::Callback {
  std::string topic = "heat";
  std::string key = "degrees";

  static void describe(looptap::Spec<Thermometer>& spec) {
    spec.summary("Records that a module is hot in step 7.");
    spec.option("topic", &Thermometer::topic, "Of its facts.");
    spec.option("key", &Thermometer::key, "Of their value.");
  }

  void start() override {
    on("batch_start", [this](const looptap::Event& event) {
      const std::int64_t step = event.position().batch;
      if (step < 10)
        host().record(topic, {{key.c_str(), step == 7 ? 90 : 20}, {"module", "body.3"}});
    });
  }
};

}  // namespace

LOOPTAP_PLUGIN(Thermometer, "thermometer")
