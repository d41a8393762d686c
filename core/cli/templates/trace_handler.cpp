// A trace handler gets the records of each window, on a background thread of its own. It can be
// slow, or throw, without harm to training.
//
// To try it without training: looptap replay CONFIG TRACE.json
#include <looptap/plugin.hpp>

namespace {

struct MyPlugin : looptap::TraceHandler {
  // An option is a member. Its initial value is the default.
  double over_ms = 0;

  static void describe(looptap::Spec<MyPlugin>& spec) {
    spec.summary("Names the slowest span of each window.");
    spec.option("over_ms", &MyPlugin::over_ms, "Ignore spans that are shorter.").min(0);
  }

  // Called any number of times a window. Copy what you keep.
  void on_records(const looptap::Records& records) override {
    for (const looptap::Record record : records) {
      const double ms = static_cast<double>(record.duration_ns()) / 1e6;
      if (!record.is_span() || record.is_warmup() || record.is_clipped() || ms < over_ms) continue;
      ++spans_;
      if (ms > slowest_ms_) {
        slowest_ms_ = ms;
        slowest_ = record.name();
      }
    }
  }

  void on_window_close(const looptap::Window& window) override {
    host().info(std::to_string(spans_) + " spans in " + std::to_string(window.active_steps) +
                " steps; the slowest was " + slowest_ + ", at " + std::to_string(slowest_ms_) +
                " ms");
    spans_ = 0;
    slowest_ms_ = 0;
    slowest_ = "none";
  }

  // There are also check(), start(), on_window_open() and close(). To write files, use
  // host().run().folder.

 private:
  std::int64_t spans_ = 0;
  double slowest_ms_ = 0;
  std::string slowest_ = "none";
};

}  // namespace

LOOPTAP_PLUGIN(MyPlugin, "my_plugin")
