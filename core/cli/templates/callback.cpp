// A callback reacts to the loop's events, on the loop's thread. If it throws, it is reported and
// switched off; with spec.guard(), the exception stops training instead.
#include <looptap/plugin.hpp>

namespace {

struct MyPlugin : looptap::Callback {
  // An option is a member. Its initial value is the default.
  std::int64_t every = 10;

  static void describe(looptap::Spec<MyPlugin>& spec) {
    spec.summary("Prints the progress of training.");
    spec.option("every", &MyPlugin::every, "Steps from one line to the next.").min(1);
  }

  // Subscribe here, to such events as batch_start, after_backward, epoch_end or your program's own.
  void start() override {
    on("metric", [this](const looptap::Event& event) {
      if (event.args().text("name") == "loss") loss_ = event.args().number("value").value_or(0);
    });
    on("batch_end", [this](const looptap::Event& event) {
      const std::int64_t done = event.position().batch;
      if (done % every != 0) return;
      host().info(std::to_string(done) + " steps done, loss " + std::to_string(loss_));
    });
  }

 private:
  double loss_ = 0;
};

}  // namespace

LOOPTAP_PLUGIN(MyPlugin, "my_plugin")
