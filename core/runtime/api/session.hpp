// All that is behind a Run: puts its parts together, and closes them in order.
#pragma once

#include "runtime/loop/loop.hpp"
#include "runtime/api/markers.hpp"
#include "runtime/host/plugin_set.hpp"

namespace looptap::runtime {

class Control;

class Session {
 public:
  /// Throws ConfigError.
  Session(const registry::Plan& plan, const Cluster& cluster);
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
  void report_losses() const;

  std::shared_ptr<Hub> hub_;
  std::shared_ptr<Windows> windows_;
  Loop loop_;
  Markers markers_;
  Roster roster_;
  std::unique_ptr<Control> control_;
  std::shared_ptr<void> determinism_;
  int exceptions_ = std::uncaught_exceptions();
  bool closed_ = false;
  bool inert_ = false;
};

}  // namespace looptap::runtime
