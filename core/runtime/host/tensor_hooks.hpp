// A run's watched tensors, and the callbacks that asked to see modules' tensors pass.
#pragma once

#include "bridge/framework.hpp"
#include "runtime/loop/event_bus.hpp"

namespace looptap::runtime {

class TensorHooks {
 public:
  explicit TensorHooks(EventBus& bus) : bus_(bus) {}

  /// Only in a program that has declared its LibTorch.
  link::Watched& watched();
  void add(Listener& listener, std::shared_ptr<link::TensorHook> hook,
           looptap_tensor_event_fn function, void* user);

  /// Throws ConfigError for a module filter that matches nothing.
  void check_patterns() {
    if (!std::exchange(has_new_hooks_, false)) return;
    watched_->check_hooks();
  }
  void begin_step(bool in_training_step) {
    if (!watched_) return;
    follow_schedules(in_training_step);
    watched_->begin_step();
  }
  void end_step() {
    if (!watched_) return;
    follow_schedules(false);
    watched_->end_step();
  }

  /// Switches each hook on or off, as its callback is.
  void follow_schedules(bool in_training_step);
  /// For good.
  void switch_off();
  /// Returns what the user should know, or "".
  std::string close();

 private:
  struct Entry {
    Listener* listener;
    std::shared_ptr<link::TensorHook> hook;
    std::atomic<bool> is_off{false};
  };
  void fail(Entry& entry, const looptap_tensor_event& event, const std::string& reason);

  EventBus& bus_;
  std::unique_ptr<link::Watched> watched_;
  std::deque<Entry> entries_;
  bool has_new_hooks_ = false;
};

}  // namespace looptap::runtime
