// Answers `looptap ctl`. A thread of its own looks for requests, and the loop reads only a flag.
#pragma once

#include <looptap/plugin/threads.hpp>
#include <set>

#include "runtime/control/plugin_command.hpp"
#include "runtime/host/plugin_set.hpp"
#include "runtime/ranks/folder_lock.hpp"

namespace looptap::runtime {

/// Make and close it on the loop's thread.
class Control {
 public:
  Control(const looptap_run_info& run, FolderLock& folder_lock, registry::Plan plan, Loop& loop,
          PluginSet& plugins, Journal& journal, record::Recorder& recorder,
          const infer::TimeSplit& time_split, base::Log& log);

  /// Call it once the handlers have closed.
  void close(bool has_finished);

 private:
  using Json = nlohmann::json;
  /// A request that needs the loop's thread. There is one at a time, and later ones wait.
  struct Task {
    enum class Stage : std::uint8_t { waiting, recording, writing };
    std::shared_ptr<Reply> reply;
    PluginCommand command;
    Stage stage = Stage::waiting;
    registry::Plan plan{};  // for set and capture
    // For capture.
    std::optional<std::int64_t> first_step{};
    std::int64_t steps = 0;
    bool is_cancelled = false;
    PluginSet::Capture capture{};
  };

  // On the control thread. All but poll() expect the lock to be held.
  void poll();
  void follow_task();
  /// False if the request has to wait for the task before it.
  bool take(const std::string& id);
  void read_task(Task& task, const Json& request) const;
  void finish_capture(const Task& task);
  void write_status(const char* state);

  // On the loop's thread, between two steps. All but serve() expect the lock to be held.
  void serve() noexcept;
  void begin_capture(Task& task);
  void change_config(Task& task);
  void run_plugin_command(const Task& task) const;

  const looptap_run_info& run_;
  FolderLock& folder_lock_;
  Loop& loop_;
  PluginSet& plugins_;
  Journal& journal_;
  record::Recorder& recorder_;
  const infer::TimeSplit& time_split_;
  base::Log& log_;
  const formats::ControlFiles files_;

  std::mutex mutex_;
  registry::Plan plan_;
  std::set<std::string> seen_;
  std::optional<Task> task_;
  std::chrono::steady_clock::time_point next_status_;
  bool is_unfinished_ = false;
  bool has_failed_ = false;
  std::unique_ptr<Ticker> ticker_;
};

}  // namespace looptap::runtime
