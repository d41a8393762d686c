// A trace handler that misbehaves on request, and says what it got.
#include <chrono>
#include <filesystem>
#include <looptap/plugin.hpp>
#include <thread>

namespace {

struct Unruly : looptap::TraceHandler {
  std::string throw_in;
  std::optional<std::string> wait_for_file;
  int sleep_ms = 0;
  bool quiet = false;

  static void describe(looptap::Spec<Unruly>& spec) {
    spec.summary("Misbehaves.");
    spec.option("throw_in", &Unruly::throw_in, "The method that throws.");
    spec.option("wait_for_file", &Unruly::wait_for_file, "Hangs until this file exists.");
    spec.option("sleep_ms", &Unruly::sleep_ms, "Sleeps this long for each batch of records.");
    spec.option("quiet", &Unruly::quiet, "Says nothing at the end.");
  }

  void start() override { maybe_throw("start"); }
  void on_window_open(const looptap::Window& /*window*/) override {
    maybe_throw("on_window_open");
    while (wait_for_file && !std::filesystem::exists(*wait_for_file)) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
  void on_records(const looptap::Records& records) override {
    maybe_throw("on_records");
    if (sleep_ms > 0) std::this_thread::sleep_for(std::chrono::milliseconds(sleep_ms));
    for (const looptap::Record record : records) ++(record.is_metric() ? metrics_ : others_);
  }
  void on_window_close(const looptap::Window& window) override {
    maybe_throw("on_window_close");
    ++windows_;
    dropped_ += window.dropped;
  }
  void close() override {
    maybe_throw("close");
    if (quiet) return;
    host().info("windows=" + std::to_string(windows_) + " metrics=" + std::to_string(metrics_) +
                " others=" + std::to_string(others_) + " dropped=" + std::to_string(dropped_));
  }

 private:
  void maybe_throw(const std::string& method) const {
    if (method == throw_in) throw std::runtime_error("told to fail in " + method);
  }

  std::int64_t windows_ = 0;
  std::int64_t metrics_ = 0;
  std::int64_t others_ = 0;
  std::int64_t dropped_ = 0;
};

}  // namespace

LOOPTAP_PLUGIN(Unruly, "unruly")
