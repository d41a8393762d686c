// Puts a file behind the flight log, so that a process that dies leaves its last steps.
#pragma once

#include <filesystem>
#include <looptap/plugin/threads.hpp>
#include <optional>

#include "base/log.hpp"
#include "infer/time_split.hpp"
#include "record/recorder.hpp"
#include "runtime/loop/exit_gate.hpp"

namespace looptap::runtime {

/// It belongs to the loop's thread, but for what LOOPTAP_FLIGHT lets others call.
class FlightFile {
 public:
  FlightFile(const looptap_run_info& run, const record::Clock& clock, record::Recorder& recorder,
             infer::TimeSplit& time_split, const looptap_position& position, base::Log& log)
      : run_(run),
        clock_(clock),
        recorder_(recorder),
        time_split_(time_split),
        position_(position),
        log_(log) {}

  /// Call it once the run has its folder, or is known to have none. It saves what an earlier
  /// attempt has left there.
  void start(bool has_folder, ExitGate& exit_gate);
  /// As the run begins to close, which moves the loop on.
  void begin_closing();
  /// Removes the file, unless the run closes because the process is about to die.
  void close();

  // LOOPTAP_FLIGHT describes these.
  void keep(std::int64_t steps);
  void read_progress(looptap_progress& progress) const noexcept;
  std::filesystem::path save(const std::string& reason, const std::string& message);
  bool note_ending(const looptap_ending& ending,
                   std::span<const std::uintptr_t> stack = {}) noexcept;
  bool close_and_raise(int signal) noexcept;

 private:
  void open();
  void map_file();
  void tick() noexcept;
  void update_clock() noexcept;
  /// Safe in a signal handler.
  void write_copy(std::size_t most_records, const std::string& temporary) noexcept;

  const looptap_run_info& run_;
  const record::Clock& clock_;
  record::Recorder& recorder_;
  infer::TimeSplit& time_split_;
  const looptap_position& position_;
  base::Log& log_;

  bool has_started_ = false;
  bool keeps_file_ = false;
  std::string path_;  // empty without a folder
  std::string temporary_;
  std::string temporary_at_ending_;
  std::atomic<bool> is_copied_{false};  // and not mapped
  std::atomic<bool> is_noting_{false};
  std::atomic<bool> is_closed_{false};
  std::atomic<ExitGate*> exit_gate_{nullptr};
  int ticks_ = 0;
  int ticks_since_interrupt_ = 0;
  std::unique_ptr<Ticker> ticker_;
};

}  // namespace looptap::runtime
