// Reads a flight file, which may have been cut off at any instruction of the process that wrote it.
#pragma once

#include <looptap/plugin/traces/record_store.hpp>
#include <map>
#include <memory>
#include <string>

#include "formats/flight/layout.hpp"

namespace looptap::formats {

/// Its times are Unix nanoseconds.
class Flight {
 public:
  struct Steps {
    std::int64_t first;
    std::int64_t count;
    std::int64_t since_ns;  // the end of the step before
    std::int64_t begin_ns;
    std::int64_t end_ns;
    bool is_aborted;
  };

  /// Throws if it is no flight file, or a later release wrote it.
  explicit Flight(std::string_view bytes);
  /// Of one that this process is writing.
  static Flight of_running(const flight::File& file);

  const flight::Head& head() const { return file_->head; }
  /// Null if the process left none.
  const flight::Ending* ending() const {
    return file_->ending.is_written == 1 ? &file_->ending : nullptr;
  }
  /// Whether the job went on to another step after its ending, as after a signal that it handled.
  bool has_outlived_ending() const;
  /// Where the loop was as the process ended.
  const flight::Progress& progress() const;
  std::int64_t end_ns() const { return end_ns_; }

  /// These three are in the order in which they were recorded.
  const std::vector<Steps>& steps() const { return steps_; }
  const std::vector<looptap_record>& records() const { return finished_->records(); }
  /// Outermost first.
  const std::vector<looptap_record>& open_spans() const { return open_->records(); }
  /// Whether earlier records have been overwritten or left out.
  bool has_lost_start() const { return has_lost_start_; }

  std::string run_name() const { return label(head().run_name).first; }
  std::int64_t to_ns(std::uint64_t tick) const;

 private:
  using Label = std::pair<std::string, std::string>;  // a name and a category

  explicit Flight(std::unique_ptr<flight::File> file);
  const Label& label(std::uint64_t key) const;
  void read_text();
  void read_ring();
  void add(const flight::Record& record, std::vector<looptap_arg>& args);
  void read_open_spans();

  std::unique_ptr<flight::File> file_;
  std::map<std::uint64_t, Label> labels_;
  std::vector<Steps> steps_;
  std::unique_ptr<RecordStore> finished_ = std::make_unique<RecordStore>();
  std::unique_ptr<RecordStore> open_ = std::make_unique<RecordStore>();
  std::int64_t end_ns_ = 0;
  bool has_lost_start_ = false;
};

inline std::int64_t step_of(const flight::Progress& progress) {
  return static_cast<std::int64_t>(progress.step >> 1);
}
inline bool is_in_step(const flight::Progress& progress) { return (progress.step & 1) != 0; }

}  // namespace looptap::formats
