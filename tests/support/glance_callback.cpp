// A callback that does without light steps, and asks for a full one now and then.
#include <looptap/plugin.hpp>

namespace {

struct Glance : looptap::Callback {
  std::int64_t every = 100;

  static void describe(looptap::Spec<Glance>& spec) {
    spec.summary("Records a fact in each step that it hears of.");
    spec.option("every", &Glance::every, "Steps between two that it asks for.").min(1);
  }

  void start() override {
    take_full_steps_only();
    on("batch_start", [this](const looptap::Event& event) {
      host().record("glance", {});
      host().request_full_step(((event.position().batch / every) + 1) * every);
    });
  }
};

}  // namespace

LOOPTAP_PLUGIN(Glance, "glance")
