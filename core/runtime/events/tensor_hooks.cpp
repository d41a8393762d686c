#include "runtime/events/tensor_hooks.hpp"

#include <fmt/format.h>

#include "bridge/interpreter.hpp"
#include "config/module_patterns.hpp"
#include "registry/instance.hpp"
#include "support/text/module_names.hpp"

namespace looptap::runtime {

bridge::Watched& TensorHooks::watched() {
  if (!watched_) watched_ = bridge::program_libtorch()->make_watched();
  return *watched_;
}

void TensorHooks::add(Listener& listener, std::shared_ptr<bridge::TensorHook> hook,
                      looptap_tensor_event_fn function, void* user) {
  Entry& entry = entries_.emplace_back();
  entry.listener = &listener;
  listener.hears_steps = true;
  entry.hook = hook;
  hook->is_on = false;
  entry.span = record::intern("callback/" + listener.name + "/tensors", "tensors," + listener.name);
  hook->deliver = [this, &entry, function, user](const looptap_tensor_event& event) {
    deliver(entry, function, user, event);
  };
  hook->as_own_time = [this, &entry](const auto& work) { as_own_time(entry, work); };
  watched().add_hook(std::move(hook));
}

template <class Work>
void TensorHooks::as_own_time(const Entry& entry, const Work& work) {
  // The span keeps this time out of the modules that the hook runs in.
  const bool is_on_loop_thread = bus_.on_loop_thread();
  if (is_on_loop_thread) time_split_.enter_aside(infer::Share::looptap);
  record::OpenSpan* span = recorder_.wants() ? recorder_.buffer().begin(entry.span) : nullptr;
  work();
  if (span != nullptr) record::Recorder::end(*span);
  if (is_on_loop_thread) time_split_.leave();
}

void TensorHooks::deliver(Entry& entry, looptap_tensor_event_fn function, void* user,
                          const looptap_tensor_event& event) {
  decltype(registry::Instance::call_plugin(function, user, &event)) failure;
  as_own_time(entry, [&] {
    const bridge::InterpreterUnlocked unlocked;
    failure = registry::Instance::call_plugin(function, user, &event);
  });
  if (!failure) return;
  if (!failure->is_disk_full || entry.listener->is_guard)
    return fail(entry, event, failure->message);
  if (!entry.has_met_full_disk.exchange(true))
    bus_.log().write(LOOPTAP_LOG_ERROR, entry.listener->name + ": " + failure->message);
}

void TensorHooks::check_patterns(const Listener& listener) const {
  check_patterns_if([&](const Listener& each) { return &each == &listener; });
}

void TensorHooks::check_patterns_of_all() const {
  check_patterns_if([](const Listener& each) { return !each.is_paused; });
}

void TensorHooks::check_patterns_if(const std::function<bool(const Listener&)>& is_chosen) const {
  std::string problems;
  for (const Entry& entry : entries_) {
    if (!is_chosen(*entry.listener)) continue;
    const std::string problem = watched_->pattern_problem(entry.hook->patterns);
    if (!problem.empty())
      problems += (problems.empty() ? "" : "\n") + entry.hook->where + ": " + problem;
  }
  if (!problems.empty()) throw ConfigError(problems);
}

void TensorHooks::fail(Entry& entry, const looptap_tensor_event& event, const std::string& reason) {
  Listener& listener = *entry.listener;
  if (listener.is_guard) {
    constexpr std::uint32_t in_backward = LOOPTAP_ON_OUTPUT_GRADIENT | LOOPTAP_ON_INPUT_GRADIENT |
                                          LOOPTAP_ON_PARAMETER_GRADIENT | LOOPTAP_ON_BACKWARD_END;
    const std::string message = listener.name + ": " + reason;
    if (bus_.on_loop_thread() || (event.moment & in_backward) != 0) throw Error(message);
    // Thrown on one of the program's other threads, it would end the process without closing the
    // run. So the loop's thread throws it instead.
    bus_.post([message] { throw Error(message); }, true);
    return;
  }
  if (entry.is_off.exchange(true)) return;
  entry.hook->is_on = entry.hook->is_tracing = false;
  const std::string message =
      fmt::format("callback '{}' failed at {} and was switched off: {}", listener.name,
                  module_label(event.path, event.type), reason);
  bus_.log().write(LOOPTAP_LOG_ERROR, message);
  bus_.post([&listener, message] { listener.failure = message; }, false);
}

void TensorHooks::follow_schedules(bool in_training_step) {
  for (Entry& entry : entries_) {
    const Listener& listener = *entry.listener;
    const bool is_due = (!listener.only_when_scheduled || *listener.action != LOOPTAP_SKIP) &&
                        !listener.is_paused && !entry.is_off && listener.failure.empty();
    entry.hook->is_tracing.store(is_due, std::memory_order_relaxed);
    entry.hook->is_on.store(
        is_due && !is_light_ && (in_training_step || !listener.only_when_scheduled),
        std::memory_order_relaxed);
  }
}

void TensorHooks::set_light(bool is_light) {
  is_light_ = is_light;
  follow_schedules(false);
  light_batch_ = &watched_->light_batch();
  watched_->set_light(is_light);
}

void TensorHooks::switch_off() {
  for (Entry& entry : entries_) {
    entry.is_off = true;
    entry.hook->is_on = entry.hook->is_tracing = false;
  }
}

std::string TensorHooks::close() {
  switch_off();
  return watched_ ? watched_->close() : "";
}

}  // namespace looptap::runtime
