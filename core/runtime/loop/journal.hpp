// The record that every run keeps of all its steps: its metrics and its pace, as JSON Lines.
#pragma once

#include <looptap/event.hpp>
#include <map>

#include <looptap/plugin/files/append_file.hpp>
#include <looptap/plugin/threads.hpp>
#include "record/clock.hpp"
#include "base/log.hpp"

namespace looptap::runtime {

class Journal {
 public:
  /// The steps between two flushes.
  struct Stretch {
    std::int64_t first_step = 0;
    std::int64_t steps = 0;
    double seconds = 0;
    double between_seconds = 0;  // of those, outside the steps' scopes
    std::int64_t slowest_step = 0;
    double slowest_seconds = 0;
  };
  struct Status {
    Position position;
    double steps_per_second = 0;
    double seconds_since_step = 0;
    std::map<std::string, double, std::less<>> metrics;
  };

  /// `suffix` goes between each file's stem and its extension.
  Journal(const std::filesystem::path& folder, const std::string& suffix,
          const record::Clock& clock, registry::Log& log);

  // Any thread may call these.
  void add_metric(std::string_view name, double value, std::int64_t step);
  /// After the position has counted it.
  void add_step(const Position& position, double between_seconds);
  void flush();
  Status status();

  /// Flushes, and returns what was lost, or "".
  std::string close();

 private:
  struct Metric {
    const std::string* name;  // a key of latest_
    double value;
    std::int64_t step;
    record::Tick tick;
  };
  void append(formats::AppendFile& file, const std::string& lines);

  const record::Clock& clock_;
  registry::Log& log_;

  std::mutex mutex_;
  std::vector<Metric> metrics_;
  Stretch stretch_;
  Stretch previous_stretch_;
  Position position_;
  record::Tick last_step_ = record::now();
  std::map<std::string, double, std::less<>> latest_;
  std::int64_t dropped_ = 0;

  std::mutex files_mutex_;
  formats::AppendFile metrics_file_;
  formats::AppendFile steps_file_;
  std::string failure_;
  std::unique_ptr<formats::Ticker> ticker_;
};

}  // namespace looptap::runtime
