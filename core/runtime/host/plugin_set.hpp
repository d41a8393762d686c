// A run's plugins: starts them, switches and reschedules them while it runs, and closes them.
#pragma once

#include <list>

#include "runtime/host/host_functions.hpp"
#include "runtime/windows/handler_worker.hpp"

namespace looptap::runtime {

/// It belongs to the loop's thread, unless stated. Stores are not in it: see Stores.
class PluginSet {
 public:
  using Workers = std::vector<std::shared_ptr<HandlerWorker>>;
  /// Creates and starts a plugin, or reports why not and returns null. A callback needs a listener.
  using Starter = std::function<std::shared_ptr<registry::Instance>(
      const registry::Entry&, Listener*, config::Diagnostics&)>;
  /// One `looptap ctl capture`: it records a few steps, on a schedule of its own.
  struct Capture {
    Lane* lane;
    Workers workers;
    std::vector<Listener*> paused_sources{};
  };
  struct Costs {
    Losses losses;
    double handler_cpu_seconds = 0;
    std::vector<std::string> gaps;  // which handler lost what, and why
  };
  /// A plugin that has a `looptap ctl` command.
  struct CommandOwner {
    std::shared_ptr<registry::Instance> instance;
    std::shared_ptr<HandlerWorker> worker;  // null if it runs on the loop's thread
    const Listener* listener;               // null for a trace handler
  };

  PluginSet(Starter start_plugin, EventBus& bus, TensorHooks& tensors, Windows& windows,
            const Position& position, std::int64_t rank,
            std::chrono::duration<double> close_timeout)
      : start_plugin_(std::move(start_plugin)),
        bus_(bus),
        tensors_(tensors),
        windows_(windows),
        position_(position),
        rank_(rank),
        close_timeout_(close_timeout) {}

  /// Before the run, or between steps: starts the plugins of `plan` that have not run yet, and
  /// gives each its switch and schedule. Throws ConfigError, and changes nothing, if one cannot
  /// start.
  void change_to(const registry::Plan& plan);
  /// Starts the handlers' threads, once the whole run has started.
  void launch();

  /// Starts to record these steps with the handlers and sources of `plan`. Call it between steps.
  /// Throws ConfigError.
  Capture capture(const registry::Plan& plan, std::int64_t first_step, std::int64_t steps);
  /// Ends a capture. Its handlers then finish in the background.
  void end(const Capture& capture);

  // The two parts of closing, in order. A guard's error is deferred.
  void close_handlers();
  /// `before_each` lets one read what those before it have recorded.
  void close_callbacks(const std::function<void()>& before_each);
  /// A line for each plugin: what failed or was lost, or "".
  std::vector<std::string> reports() const;

  /// Any thread.
  Costs costs() const;
  /// The names of the callbacks that were switched off after a failure. For the loop's thread.
  std::vector<std::string> failed_callbacks() const;
  /// The first plugin that is switched on and has this command. Any thread.
  std::optional<CommandOwner> find_command(const std::string& name) const;

 private:
  struct LoadedPlugin {
    std::shared_ptr<registry::Instance> instance;
    Lane* lane = nullptr;  // null while it is switched off
    Lane* own_lane = nullptr;
    Listener* listener = nullptr;
    std::shared_ptr<HandlerWorker> worker{};
  };
  /// What change_to will do to one plugin, once it knows that all the others can start too.
  struct PendingChange {
    const registry::Entry* entry;
    LoadedPlugin* plugin;
    std::shared_ptr<registry::Instance> new_schedule;  // set if its own schedule has changed
  };
  /// A callback or a schedule, which close_callbacks closes.
  struct LoopPlugin {
    std::shared_ptr<registry::Instance> instance;
    Listener* listener;
  };

  std::vector<const registry::Entry*> entries_for_this_rank(const registry::Plan& plan) const;
  std::shared_ptr<registry::Instance> start_schedule(const registry::Entry* entry,
                                                     config::Diagnostics& diagnostics);
  /// Starts a plugin and adds it to `plugins`, switched off. Null if it fails.
  LoadedPlugin* add(std::list<LoadedPlugin>& plugins, const registry::Entry& entry,
                    config::Diagnostics& diagnostics);
  PendingChange prepare(const registry::Entry& entry, config::Diagnostics& diagnostics);
  void apply(const PendingChange& change);
  /// Moves the plugin to another schedule's lane. A null lane switches it off.
  void move(LoadedPlugin& plugin, Lane* lane, bool is_own = false);
  void list_commands();

  Starter start_plugin_;
  EventBus& bus_;
  TensorHooks& tensors_;
  Windows& windows_;
  const Position& position_;
  const std::int64_t rank_;
  const std::chrono::duration<double> close_timeout_;
  bool is_launched_ = false;

  std::list<LoadedPlugin> plugins_;
  std::list<LoadedPlugin> capture_plugins_;
  std::vector<LoopPlugin> on_loop_thread_;

  mutable std::mutex mutex_;  // other threads read the two below
  Workers workers_;
  std::map<std::string, CommandOwner> commands_;
};

}  // namespace looptap::runtime
