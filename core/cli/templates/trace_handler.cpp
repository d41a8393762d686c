// Writes the spans of each window to a file, on a background thread of its own. looptap names,
// rotates and uploads the files. To try it without training: looptap replay CONFIG TRACE.json
#include <looptap/plugin/files.hpp>
#include <looptap/plugin/json.hpp>

namespace {

struct MyPlugin : looptap::FileHandler {
  double over_ms = 0;  // an option is a member, and its initial value is the default

  MyPlugin() : FileHandler("my_plugin", ".jsonl") { num_traces_to_keep = 10; }

  static void describe(looptap::Spec<MyPlugin>& spec) {
    spec.summary("Writes each window's spans as JSON Lines.");
    describe_files(spec);  // folder, filename, artifact_name, overwrite and num_traces_to_keep
    spec.option("over_ms", &MyPlugin::over_ms, "Leave out spans that are shorter.").min(0);
  }

  void on_records(const looptap::Records& records) override {
    for (const looptap::Record span : records) {
      const double ms = static_cast<double>(span.duration_ns()) / 1e6;
      if (!span.is_span() || span.is_warmup() || span.is_clipped() || ms < over_ms) continue;
      std::string line = "{\"step\":" + std::to_string(span.batch()) + ",\"name\":";
      looptap::append_json_string(line, span.name());
      looptap::append_json_float(line += ",\"ms\":", ms);
      write(line + "}\n");
    }
  }
};

}  // namespace

LOOPTAP_PLUGIN(MyPlugin, "my_plugin")
