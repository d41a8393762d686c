// Writes each window as a Chrome trace, which Perfetto opens, and all of them as one more.
#include <memory>

#include "handlers/json/merged_trace.hpp"

namespace {

using looptap::AtomicFile;
using looptap::TraceWriter;
using looptap::WindowFileOptions;
using looptap::WindowFiles;
using namespace looptap;
using namespace looptap::plugins;

struct Json : looptap::TraceHandler, WindowFileOptions {
  std::optional<std::string> merged_trace_filename = "node{node_rank}.json";
  std::optional<std::string> merged_trace_artifact_name = "{run_name}/traces/merged_trace.json";
  std::int64_t merged_trace_max_size = std::int64_t{1} << 30;

  Json()
      : WindowFileOptions{
            .folder = "{run_name}/traces",
            .filename = "ep{epoch}-ba{batch}-rank{rank}.json",
            .artifact_name = "{run_name}/traces/ep{epoch}-ba{batch}-rank{rank}.json"} {}

  static void describe(looptap::Spec<Json>& spec) {
    spec.summary("Writes each window as a trace file that Perfetto opens.");
    describe_files(spec);
    spec.option("merged_trace_filename", &Json::merged_trace_filename,
                "One more file in the folder, with every window; null for none.");
    spec.option("merged_trace_artifact_name", &Json::merged_trace_artifact_name,
                "The name that stores give the merged file; null keeps it from them.")
        .alias("merged_trace_remote_file_name");
    spec.option("merged_trace_max_size", &Json::merged_trace_max_size,
                "Later windows are left out of the merged file, which viewers could not open.")
        .bytes()
        .min(1);
  }

  void check() override {
    files_ = std::make_unique<WindowFiles>(host(), *this);
    if (!merged_trace_filename) return;
    merged_file_ = std::make_unique<MergedFile>(
        host(),
        WindowFileOptions{folder, *merged_trace_filename, merged_trace_artifact_name, overwrite});
  }

  void start() override {
    files_->start();
    if (merged_file_)
      merged_ = std::make_unique<MergedTrace>(*merged_file_, merged_trace_max_size, host());
    writer_ = std::make_unique<TraceWriter>(merged_ ? merged_->identity()
                                                    : looptap::trace_identity(host().run()));
    writer_->header(header_);
  }

  void on_window_open(const looptap::Window& window) override {
    file_ = std::make_unique<AtomicFile>(files_->folder());
    text_ = header_;
    writer_->begin_window(text_, window);
  }

  void on_records(const looptap::Records& records) override {
    constexpr std::size_t block = 1 << 17;
    for (const looptap::Record record : records) {
      writer_->record(text_, record.abi());
      if (text_.size() >= block) flush();
    }
  }

  void on_window_close(const looptap::Window& window) override {
    if (window.active_steps > 0) save(window);
    file_.reset();
  }

  void close() override {
    file_.reset();
    files_->close();
    if (merged_) merged_->close();
    merged_.reset();
    if (merged_file_) merged_file_->close();
  }

 private:
  void flush() {
    file_->write(text_);
    text_.clear();
  }

  void save(const looptap::Window& window) {
    writer_->end_window(text_, window);
    const std::uint64_t events_end = file_->size() + text_.size();
    TraceWriter::footer(text_, window.dropped);
    flush();
    // In this order, a kill leaves no window that has a file and is not in the merged trace.
    if (merged_) merged_->add(*file_, header_.size(), events_end, window);
    files_->publish(*file_, window);
    if (merged_) merged_->refresh();
  }

  std::unique_ptr<WindowFiles> files_;
  std::unique_ptr<MergedFile> merged_file_;
  std::unique_ptr<MergedTrace> merged_;
  std::unique_ptr<TraceWriter> writer_;
  std::unique_ptr<AtomicFile> file_;
  std::string header_;
  std::string text_;
};

}  // namespace

LOOPTAP_PLUGIN(Json, "json")
