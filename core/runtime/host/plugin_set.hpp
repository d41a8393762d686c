// A run's plugins: starts them, switches and reschedules them while it runs, and closes them.
#pragma once

#include <list>

#include "runtime/windows/handler_worker.hpp"
#include "runtime/host/hub.hpp"
#include "runtime/host/store_worker.hpp"
#include "runtime/windows/windows.hpp"

namespace looptap::runtime {

/// It belongs to the loop's thread, unless stated.
class Roster {
 public:
  using Workers = std::vector<std::shared_ptr<HandlerWorker>>;
  /// A lane of its own that records a few steps once.
  struct Capture {
    Lane* lane;
    Workers workers;
    std::vector<Listener*> silenced{};
  };
  struct Costs {
    Losses losses;
    double handler_cpu_seconds = 0;
  };

  Roster(std::shared_ptr<Hub> hub, Windows& windows, std::chrono::duration<double> close_timeout)
      : hub_(std::move(hub)), windows_(windows), close_timeout_(close_timeout) {}

  /// Calls each plugin's start. Throws ConfigError.
  void start(const registry::Plan& plan);
  /// Lets the background threads go.
  void launch();

  /// Between steps: gives each plugin the switch and the schedule that it has in `plan`. Throws
  /// ConfigError, and changes nothing, if one that has not run yet cannot start.
  void change_to(const registry::Plan& plan);
  /// Between steps: records these with the handlers and sources of `plan`. Throws ConfigError.
  Capture capture(const registry::Plan& plan, std::int64_t first_step, std::int64_t steps);
  /// Its handlers then finish in the background.
  void end(const Capture& capture);

  // The three parts of closing, in order. A guard's error is deferred.
  void close_handlers();
  void close_callbacks();
  void close_stores();
  /// A line for each thing that failed or was lost.
  std::vector<std::string> reports() const;

  /// Any thread.
  Costs costs() const;

 private:
  struct Member {
    std::shared_ptr<registry::Instance> instance;
    Lane* lane = nullptr;  // null while it is switched off
    Lane* own_lane = nullptr;
    Listener* listener = nullptr;
    std::shared_ptr<HandlerWorker> worker{};
  };
  struct Wish {
    const registry::Entry* entry;
    Member* member;
    std::shared_ptr<registry::Instance> new_schedule;  // if its own has changed
  };

  std::chrono::steady_clock::time_point deadline() const {
    return std::chrono::steady_clock::now() +
           std::chrono::duration_cast<std::chrono::nanoseconds>(close_timeout_);
  }
  std::vector<const registry::Entry*> entries_for_this_rank(const registry::Plan& plan) const;
  std::shared_ptr<registry::Instance> start_plugin(const registry::Entry& entry, Listener* listener,
                                                   config::Diagnostics& diagnostics);
  std::shared_ptr<registry::Instance> start_schedule(const registry::Entry* entry,
                                                     config::Diagnostics& diagnostics);
  /// Starts it, switched off. Null if it fails.
  Member* add(std::list<Member>& members, const registry::Entry& entry,
              config::Diagnostics& diagnostics);
  Wish prepare(const registry::Entry& entry, config::Diagnostics& diagnostics);
  void grant(const Wish& wish);
  /// To null switches it off.
  void move(Member& member, Lane* lane, bool is_own = false);

  std::shared_ptr<Hub> hub_;
  Windows& windows_;
  std::chrono::duration<double> close_timeout_;
  bool is_launched_ = false;

  std::list<Member> members_;
  std::list<Member> capturers_;
  std::vector<std::shared_ptr<registry::Instance>> on_loop_thread_;  // callbacks and schedules
  std::vector<std::shared_ptr<StoreWorker>> stores_;

  mutable std::mutex workers_mutex_;
  Workers workers_;
};

}  // namespace looptap::runtime
