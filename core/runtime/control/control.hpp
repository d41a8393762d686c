// Answers `looptap ctl`. A thread of its own looks for requests, and the loop reads only a flag.
#pragma once

#include <set>

#include "formats/control/control_files.hpp"
#include <looptap/plugin/files/file_lock.hpp>
#include <looptap/plugin/threads.hpp>
#include "runtime/host/plugin_set.hpp"

namespace looptap::runtime {

class Control {
 public:
  Control(Hub& hub, Roster& roster, registry::Plan plan);

  /// On the loop's thread, after a step, if the hub's `has_request` is set.
  void serve() noexcept;
  /// Once the handlers have closed.
  void close();

 private:
  using Json = nlohmann::json;
  /// A request that needs the loop. There is one at a time.
  struct Task {
    enum class Stage : std::uint8_t { waiting, recording, writing };
    std::string id;
    std::string command;
    registry::Plan plan{};
    std::optional<std::int64_t> first_step{};
    std::int64_t steps = 0;
    Stage stage = Stage::waiting;
    Roster::Capture capture{};
  };

  // These hold the lock.
  void tick();
  void take(const std::string& id);
  Task read_task(const std::string& id, const Json& request) const;
  void begin(Task& task);
  void begin_capture(Task& task);
  void await_flight(const std::string& id);
  void finish_capture(const Task& task);
  void reply(const std::string& id, const Json& message) const;
  void write_status(const char* state);

  Hub& hub_;
  Roster& roster_;
  const looptap_run_info& run_;
  formats::ControlFiles files_;

  std::mutex mutex_;
  registry::Plan plan_;
  std::optional<formats::FileLock> alive_;
  std::set<std::string> seen_;
  std::optional<Task> task_;
  std::chrono::steady_clock::time_point next_status_;
  std::string flight_request_;  // the loop's; empty if none waits
  bool hears_flights_ = false;
  bool has_failed_ = false;
  std::unique_ptr<formats::Ticker> ticker_;
};

}  // namespace looptap::runtime
