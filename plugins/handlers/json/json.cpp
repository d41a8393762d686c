// Writes each window as a Chrome trace, which Perfetto opens, and all of them as one more.
#include <memory>

#include "handlers/json/merged_trace.hpp"
#include <looptap/plugin/files/window_files.hpp>

namespace {

using looptap::formats::AtomicFile;
using looptap::formats::TraceWriter;
using namespace looptap::plugins;

struct Json : looptap::TraceHandler, TraceFileOptions {
  std::optional<std::string> merged_trace_filename = "node{node_rank}.json";
  std::optional<std::string> merged_trace_artifact_name = "{run_name}/traces/merged_trace.json";

  Json()
      : TraceFileOptions{.folder = "{run_name}/traces",
                         .filename = "ep{epoch}-ba{batch}-rank{rank}.json",
                         .artifact_name = "{run_name}/traces/ep{epoch}-ba{batch}-rank{rank}.json"} {
  }

  static void describe(looptap::Spec<Json>& spec) {
    spec.summary("Writes each window as a trace file that Perfetto opens.");
    describe_files(spec);
    spec.option("merged_trace_filename", &Json::merged_trace_filename,
                "One more file in the folder, with every window; null for none.");
    spec.option("merged_trace_artifact_name", &Json::merged_trace_artifact_name,
                "The name that the merged file is announced under; null for no announcement.");
  }

  void check() override {
    files_ = std::make_unique<OutputFiles>(*this, OutputFiles::one_per_window, host());
    if (!merged_trace_filename) return;
    merged_files_ = std::make_unique<OutputFiles>(
        TraceFileOptions{folder, *merged_trace_filename, merged_trace_artifact_name, overwrite},
        OutputFiles::Naming{"merged_trace_filename", "merged_trace_artifact_name", false}, host());
  }

  void start() override {
    files_->start();
    if (merged_files_) merged_ = std::make_unique<MergedTrace>(*merged_files_, host());
    writer_ =
        std::make_unique<TraceWriter>(merged_ ? merged_->identity() : trace_identity(host().run()));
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
    if (merged_files_) merged_files_->close();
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
    files_->publish(*file_, window);
    if (merged_) merged_->add(*file_, header_.size(), events_end, window);
  }

  std::unique_ptr<OutputFiles> files_;
  std::unique_ptr<OutputFiles> merged_files_;
  std::unique_ptr<MergedTrace> merged_;
  std::unique_ptr<TraceWriter> writer_;
  std::unique_ptr<AtomicFile> file_;
  std::string header_;
  std::string text_;
};

}  // namespace

LOOPTAP_PLUGIN(Json, "json")
