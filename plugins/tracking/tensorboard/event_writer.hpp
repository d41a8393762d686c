// Takes values on the loop's thread, and encodes and writes them on its own.
#pragma once

#include <atomic>
#include <looptap/plugin/files/append_file.hpp>
#include <looptap/plugin/threads.hpp>

#include "tracking/tensorboard/event_file.hpp"

namespace looptap::plugins {

class EventWriter {
 public:
  /// Throws if `if_exists` forbids writing, or the folder cannot be written. An earlier run's files
  /// stay until it has a value to write.
  EventWriter(const std::filesystem::path& folder, std::uint32_t if_exists);

  // Each throws what the last write failed with.
  /// Tells readers to drop what earlier files hold from this step on.
  void start_at(std::int64_t step);
  void scalar(std::string tag, std::int64_t step, double value);
  void histogram(std::string tag, std::int64_t step, Histogram histogram);
  void flush();
  void close();

  const std::filesystem::path& path() const { return file_.path(); }
  bool has_written() const { return has_written_; }

 private:
  enum class Kind : std::uint8_t { start, scalar, histogram };
  struct Entry {
    Kind kind;
    EventTime time;
    std::string tag{};
    double value = 0;
    std::unique_ptr<const Histogram> histogram{};
  };
  void add(Entry entry);
  void write() noexcept;

  std::mutex mutex_;
  std::vector<Entry> entries_;
  std::size_t waiting_bytes_ = 0;
  std::string failure_;

  std::mutex file_mutex_;
  std::vector<std::filesystem::path> to_overwrite_;
  AppendFile file_;
  std::string unwritten_;  // records that wait for room on the disk
  std::atomic<bool> has_written_{false};
  Ticker ticker_{"tensorboard", std::chrono::milliseconds(500), [this] { write(); }};
};

}  // namespace looptap::plugins
