// A callback that prints the events it gets, and tries each function of the host.
#include <cstdio>
#include <filesystem>
#include <looptap/plugin.hpp>

namespace {

struct EventLog : looptap::Callback {
  std::vector<std::string> events{"*"};
  std::string tag = "event";
  bool use_host = false;
  bool at_both_ends = false;

  static void describe(looptap::Spec<EventLog>& spec) {
    spec.summary("Prints events.");
    spec.option("events", &EventLog::events, "Which.");
    spec.option("tag", &EventLog::tag, "Starts each line.");
    spec.option("use_host", &EventLog::use_host, "Records and emits things at each batch_start.");
    spec.option("at_both_ends", &EventLog::at_both_ends, "Logs a metric in start and in close.");
  }

  void start() override {
    for (const std::string& event : events) on(event, [this](const auto& got) { print(got); });
    if (at_both_ends) host().log_metric(tag + " start", 1);
    if (!use_host) return;
    on("batch_start", [this](const looptap::Event&) {
      host().debug("unheard");
      host().set_level(looptap::LogLevel::debug);
      host().debug("heard");
      host().set_level(looptap::LogLevel::info);
      host().critical("loud");
      const auto span = host().span("plugin span", "mine");
      host().instant("plugin instant");
      host().counter("plugin counter", {{"a", 1}, {"b", 2.5}, {"text", "is skipped"}});
      host().log_metric("plugin metric", host().is_recording() ? 1 : 0);
      host().emit("plugin_event", {{"artifact_name", "from the plugin"}});
    });
  }

  void close() override {
    if (!at_both_ends) return;
    std::printf("%s closes\n", tag.c_str());
    host().log_metric(tag + " close", 1);
    host().emit("goodbye");
  }

 private:
  void print(const looptap::Event& event) const {
    std::string line =
        tag + " " + std::string(event.name()) + " " + std::to_string(event.position().batch);
    if (const auto name = event.args().text("artifact_name")) line += " " + std::string(*name);
    if (const auto path = event.args().text("path")) {
      line += std::filesystem::exists(*path) ? " exists" : " missing";
    }
    std::puts(line.c_str());
  }
};

}  // namespace

LOOPTAP_PLUGIN(EventLog, "event_log")
