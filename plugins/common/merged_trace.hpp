// One trace of all the windows so far.
#pragma once

#include <chrono>

#include "common/output_files.hpp"

namespace looptap::plugins {

/// Windows are appended to a hidden file, and a copy of it is published. Copies are spaced out, so
/// that their cost stays in proportion to the run however many windows it has.
class MergedTrace {
 public:
  MergedTrace(OutputFiles& files, std::string_view header) : files_(files), body_(files.folder()) {
    body_.write(header);
  }

  /// Takes the events in bytes [begin, end) of a window's own file.
  void add(const formats::AtomicFile& source, std::uint64_t begin, std::uint64_t end,
           const Window& window);
  void close();

 private:
  using Clock = std::chrono::steady_clock;
  void publish(formats::AtomicFile& file);

  OutputFiles& files_;
  formats::AtomicFile body_;
  Window window_{};
  Position position_;
  std::int64_t dropped_ = 0;
  std::uint64_t published_size_ = 0;
  Clock::time_point next_copy_;
};

}  // namespace looptap::plugins
