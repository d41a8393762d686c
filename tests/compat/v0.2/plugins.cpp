// Plugins that use what release 0.2 added to the SDK.
#include <looptap/plugin.hpp>
#include <looptap/plugin/files.hpp>
#include <looptap/plugin/json.hpp>
#include <looptap/plugin/process.hpp>
#include <looptap/plugin/text.hpp>
#include <looptap/plugin/threads.hpp>
#include <looptap/plugin/traces.hpp>

namespace {

struct OldFiles : looptap::FileHandler {
  looptap::RecordStore store;
  looptap::Durations steps;
  std::string title;

  OldFiles() : FileHandler("old_files", ".json") {}

  static void describe(looptap::Spec<OldFiles>& spec) {
    describe_files(spec);
    spec.option("title", &OldFiles::title, "Is printed.").alias("heading");
    spec.command("count", &OldFiles::count, "Gives the number of steps.");
    spec.wants_allocations();
  }
  void count(const looptap::CommandRequest& request) {
    request.answer({{"steps", steps.count()}, {"words", request.words().size()}});
  }
  void on_records(const looptap::Records& records) override {
    for (const looptap::Record record : records) {
      if (!record.is_step() || record.is_device()) continue;
      steps.add(record.duration_ns());
      std::string line;
      looptap::append_json_string(line, title + " in " + host().run().language);
      write(line + "\n");
    }
  }
};

struct OldMonitor : looptap::Callback {
  static void describe(looptap::Spec<OldMonitor>& spec) {
    spec.needs(LOOPTAP_TENSORS);
    spec.needs(LOOPTAP_STACKS);
    spec.needs(LOOPTAP_FLIGHT);
    spec.answers_at_once();
  }
  void start() override {
    on_tensors(LOOPTAP_ON_UPDATE, [this](const looptap::TensorEvent& update) {
      host().info(std::string(update.type()) + " updates " +
                  std::to_string(update.parameters().size()) + " at " +
                  std::to_string(update.learning_rate()));
    });
  }
  void close() override {
    const std::filesystem::path file =
        looptap::RunPath(host(), "file", "{run_name}/echo.txt").for_this_rank();
    looptap::write_atomically(file, looptap::run_program({"cat"}, {}, "echo\n").output);
    looptap::AppendFile(file, looptap::AppendFile::Content::lines)
        .append(looptap::show_time(1500) + " " + looptap::show_bytes(2048) + " " +
                looptap::printable("\t") + "\n");
    looptap::announce(host(), file, true);
  }
};

// This only has to compile.
[[maybe_unused]] void use_the_parts(looptap::Host host, const std::filesystem::path& file,
                                    looptap::TensorRef tensor) {
  const looptap::Ticker ticker("label", std::chrono::seconds(1), [] {});
  const looptap::FileLock lock(looptap::expand_home(file));
  lock.take(std::chrono::seconds(1));
  looptap::TraceWriter writer(looptap::trace_identity(host.run()));
  looptap::RecordStore store;
  std::string text;
  writer.header(text);
  looptap::read_events(host, file, [&](const looptap::TraceEvent& event) {
    writer.record(text, store.add(*event.record));
  });
  looptap::read_windows(host, file, [&](const looptap::Window& window, const looptap::Records&) {
    writer.begin_window(text, window);
    writer.end_window(text, window);
  });
  looptap::TraceWriter::footer(text, 0);
  looptap::sort_and_set_self_times(store.records());
  tensor.read_values(
      [&](const double* values, std::size_t) { looptap::append_json_float(text, *values); });
  tensor.sparse_entries();
  looptap::AtomicFile out(file.parent_path());
  out.write(text + looptap::rank_suffix(1));
  out.publish(looptap::NameTemplate(host, "name", "{rank}").fill());
  host.extension<looptap_stacks>(LOOPTAP_STACKS).prepare();
}

}  // namespace

#ifdef BUILD_FILES
LOOPTAP_PLUGIN(OldFiles, "old_files")
#else
LOOPTAP_PLUGIN(OldMonitor, "old_monitor")
#endif
