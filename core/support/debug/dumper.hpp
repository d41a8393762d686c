// Copies modules' outputs and gradients as they pass, and writes them in the background.
#pragma once

#include <functional>
#include <future>
#include <looptap/plugin/tensors.hpp>
#include <looptap/run/error.hpp>
#include <mutex>
#include <optional>

#include "support/debug/dump_file.hpp"

namespace looptap {

struct DumperOptions {
  std::filesystem::path folder;
  std::optional<std::int64_t> buffer_steps;
  std::int64_t max_memory;
  std::uint32_t if_exists;
  /// Called on the writing thread.
  std::function<void(const std::filesystem::path&)> on_written{};
};

/// Any thread may call it. A failure to write is thrown once, by a later call.
class LOOPTAP_API Dumper {
 public:
  static constexpr std::uint32_t moments =
      LOOPTAP_ON_OUTPUTS | LOOPTAP_ON_INPUT_GRADIENT | LOOPTAP_ON_PARAMETER_GRADIENT;

  /// Throws if `if_exists` forbids writing, or the folder cannot be written. An earlier run's files
  /// stay until its first is written.
  Dumper(const looptap_tensors& table, DumperOptions options);
  Dumper(const Dumper&) = delete;
  Dumper& operator=(const Dumper&) = delete;
  ~Dumper();

  /// `prefix` goes before the step's keys.
  void begin_step(std::int64_t step, std::string prefix = {});
  /// Ignored outside a step.
  void see(const looptap_tensor_event& event);
  void end_step();
  void end_file();
  /// Also waits until all is written.
  void flush();

  std::int64_t files_written() const { return files_written_; }

 private:
  void capture(const std::string& key, const looptap_tensor* tensor);
  void start_writing();
  void wait_for_writer();
  void write(const DumpFile& file);

  const looptap_tensors& table_;
  const DumperOptions options_;

  std::mutex mutex_;
  std::optional<std::int64_t> step_;
  std::string prefix_;
  std::int64_t order_ = 0;
  std::int64_t steps_in_file_ = 0;
  DumpFile file_;
  std::size_t bytes_being_written_ = 0;

  // Only the writing thread uses these.
  std::map<std::int64_t, std::filesystem::path> to_remove_;
  std::int64_t next_number_ = 0;
  std::atomic<std::int64_t> files_written_{0};
  std::future<void> writer_;
};

}  // namespace looptap
