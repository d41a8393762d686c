// A run's watched tensors, and the callbacks that asked to see modules' tensors pass.
#pragma once

#include "bridge/framework.hpp"
#include "runtime/events/event_bus.hpp"

namespace looptap::runtime {

/// It belongs to the loop's thread; the hooks that it makes run on any.
class TensorHooks {
 public:
  TensorHooks(EventBus& bus, record::Recorder& recorder, infer::TimeSplit& time_split)
      : bus_(bus), recorder_(recorder), time_split_(time_split) {}

  /// Only in a program that has declared its LibTorch.
  bridge::Watched& watched();
  void add(Listener& listener, std::shared_ptr<bridge::TensorHook> hook,
           looptap_tensor_event_fn function, void* user);

  /// Once, before the first step, when the program has watched its models: throws ConfigError if a
  /// callback that is on has a module filter that matches nothing.
  void check_patterns() {
    if (!std::exchange(has_checked_patterns_, true)) check_patterns_of_all();
  }
  void check_patterns_again() { has_checked_patterns_ = false; }
  /// The same for one callback, which is about to be switched on.
  void check_patterns(const Listener& listener) const;
  void watch_inferred() {
    if (watched_) watched_->watch_inferred();
  }
  void begin_step(bool in_training_step) {
    if (!watched_ || is_light_) return;
    follow_schedules(in_training_step);
    watched_->begin_step();
  }
  void end_step(bool has_finished) {
    if (!watched_ || is_light_) return;
    if (has_finished) watched_->end_training_step();
    follow_schedules(false);
    watched_->end_step();
  }

  // For LightSteps. bridge::Watched describes these.
  bool has_framework() const { return watched_ != nullptr; }
  void set_light(bool is_light);
  void show_light_batch(std::int64_t batch) {
    light_batch_->store(batch, std::memory_order_relaxed);
  }
  bool begin_light_step() { return watched_->begin_light_step(); }
  bool end_light_step() { return watched_->end_light_step(); }
  bool take_wish_for_full_steps() { return watched_->take_wish_for_full_steps(); }
  std::string obstacle_to_light_steps() const { return watched_->obstacle_to_light_steps(); }

  /// Switches each hook on or off, to match its callback's state and schedule.
  void follow_schedules(bool in_training_step);
  /// Switches every hook off for ever.
  void switch_off();
  // Each returns what the user should know, or "".
  std::string end_loop(bool has_finished) {
    return watched_ ? watched_->end_loop(has_finished) : "";
  }
  std::string close();

 private:
  struct Entry {
    Listener* listener;
    std::shared_ptr<bridge::TensorHook> hook;
    const record::Label* span = nullptr;
    std::atomic<bool> is_off{false};
    std::atomic<bool> has_met_full_disk{false};
  };
  void check_patterns_of_all() const;
  void check_patterns_if(const std::function<bool(const Listener&)>& is_chosen) const;
  /// `work` must not throw.
  template <class Work>
  void as_own_time(const Entry& entry, const Work& work);
  void deliver(Entry& entry, looptap_tensor_event_fn function, void* user,
               const looptap_tensor_event& event);
  void fail(Entry& entry, const looptap_tensor_event& event, const std::string& reason);

  EventBus& bus_;
  record::Recorder& recorder_;
  infer::TimeSplit& time_split_;
  std::unique_ptr<bridge::Watched> watched_;
  std::deque<Entry> entries_;
  bool has_checked_patterns_ = false;
  bool is_light_ = false;
  std::atomic<std::int64_t>* light_batch_ = nullptr;
};

}  // namespace looptap::runtime
