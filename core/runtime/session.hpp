// All that is behind a Run: starts the plugins of a plan, and closes them.
#pragma once

#include "runtime/handler_worker.hpp"
#include "runtime/loop.hpp"
#include "runtime/markers.hpp"

namespace looptap::runtime {

class Session {
 public:
  /// Throws ConfigError.
  explicit Session(const registry::Plan& plan);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  Hub& hub() { return *hub_; }
  Loop& loop() { return loop_; }
  Markers& markers() { return markers_; }
  Listener& add_listener(std::string name, bool is_guard);

  /// Throws what a guard has thrown, after everything is closed.
  void close(Outcome outcome);
  /// Prints that error instead.
  void close_quietly(Outcome outcome) noexcept;

  /// In the child of a fork, which must neither write the parent's files nor wait for its threads.
  void become_inert();
  bool is_inert() const { return inert_; }
  /// Whether an exception is on its way out of the scope that made this run.
  bool is_unwinding() const { return std::uncaught_exceptions() > exceptions_; }

 private:
  void start_plugins(const registry::Plan& plan);
  Lane& lane_for(const registry::Entry& entry, config::Diagnostics& diagnostics);
  std::shared_ptr<registry::Instance> start_plugin(const registry::Entry& entry, Lane* lane,
                                                   config::Diagnostics& diagnostics);
  void close_on_this_thread(registry::Instance& instance);
  void report_losses() const;

  std::shared_ptr<Hub> hub_;
  std::shared_ptr<Windows> windows_;
  Loop loop_;
  Markers markers_;
  std::chrono::duration<double> close_timeout_;
  std::vector<std::shared_ptr<HandlerWorker>> workers_;
  std::vector<std::shared_ptr<registry::Instance>> on_loop_thread_;  // callbacks and schedules
  std::shared_ptr<void> determinism_;
  int exceptions_ = std::uncaught_exceptions();
  bool closed_ = false;
  bool inert_ = false;
};

}  // namespace looptap::runtime
