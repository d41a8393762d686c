#pragma once

#include <looptap/plugin/files/window_files.hpp>
#include <memory>

namespace looptap {

/// A trace handler that writes one file for each window. Implement on_records, call write() in it,
/// and call describe_files in describe(). An override of any other method must call this class's.
class FileHandler : public TraceHandler, public WindowFileOptions {
 public:
  /// By default, the files are RUN_NAME/`subfolder`/ba{batch}-rank{rank}`extension`.
  FileHandler(const std::string& subfolder, const std::string& extension)
      : WindowFileOptions{"{run_name}/" + subfolder, "ba{batch}-rank{rank}" + extension} {
    artifact_name = folder + "/" + filename;
  }

  void check() override { files_ = std::make_unique<WindowFiles>(host(), *this); }
  void start() override { files_->start(); }
  void on_window_open(const Window& /*window*/) override {
    buffer_.clear();
    file_ = std::make_unique<AtomicFile>(files_->folder());
    begin_file();
  }
  void on_window_close(const Window& window) override {
    if (window.active_steps > 0) {
      end_file();
      file_->write(buffer_);
      files_->publish(*file_, window);
    }
    file_.reset();
  }
  void close() override {
    file_.reset();
    files_->close();
  }

 protected:
  /// For a header, and for what can only be written once all the window's records have come.
  virtual void begin_file() {}
  virtual void end_file() {}

  /// Appends to the open window's file.
  void write(std::string_view bytes) {
    constexpr std::size_t block_size = 1 << 17;
    if (buffer_.append(bytes).size() < block_size) return;
    file_->write(buffer_);
    buffer_.clear();
  }

 private:
  std::unique_ptr<WindowFiles> files_;
  std::unique_ptr<AtomicFile> file_;
  std::string buffer_;
};

}  // namespace looptap
