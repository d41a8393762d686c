#include "runtime/host/tensor_hooks.hpp"

#include <fmt/format.h>

#include "config/module_patterns.hpp"
#include "registry/instance.hpp"

namespace looptap::runtime {

link::Watched& TensorHooks::watched() {
  if (!watched_) watched_ = link::program_libtorch()->make_watched();
  return *watched_;
}

void TensorHooks::add(Listener& listener, std::shared_ptr<link::TensorHook> hook,
                      looptap_tensor_event_fn function, void* user) {
  Entry& entry = entries_.emplace_back();
  entry.listener = &listener;
  entry.hook = hook;
  hook->is_on = false;
  hook->deliver = [this, &entry, function, user](const looptap_tensor_event& event) {
    const auto failure = registry::Instance::call_plugin(function, user, &event);
    if (failure) fail(entry, event, failure->message);
  };
  watched().add_hook(std::move(hook));
  has_new_hooks_ = true;
}

void TensorHooks::fail(Entry& entry, const looptap_tensor_event& event, const std::string& reason) {
  Listener& listener = *entry.listener;
  if (listener.is_guard) {
    constexpr std::uint32_t in_backward = LOOPTAP_ON_OUTPUT_GRADIENT | LOOPTAP_ON_INPUT_GRADIENT |
                                          LOOPTAP_ON_PARAMETER_GRADIENT | LOOPTAP_ON_BACKWARD_END;
    const std::string message = listener.name + ": " + reason;
    if (bus_.on_loop_thread() || (event.moment & in_backward) != 0) throw Error(message);
    // Nothing on a worker's thread expects it, and the process would die without closing the run.
    bus_.post([message] { throw Error(message); }, true);
    return;
  }
  if (entry.is_off.exchange(true)) return;
  entry.hook->is_on = false;
  const std::string message =
      fmt::format("callback '{}' failed at {} and was switched off: {}", listener.name,
                  debug::module_label(event.path, event.type), reason);
  bus_.log().write(LOOPTAP_LOG_ERROR, message);
  bus_.post([&listener, message] { listener.failure = message; }, false);
}

void TensorHooks::follow_schedules(bool in_training_step) {
  for (Entry& entry : entries_) {
    const Listener& listener = *entry.listener;
    const bool is_due =
        !listener.only_when_scheduled || (in_training_step && *listener.action != LOOPTAP_SKIP);
    entry.hook->is_on.store(
        is_due && !listener.is_paused && !entry.is_off && listener.failure.empty(),
        std::memory_order_relaxed);
  }
}

void TensorHooks::switch_off() {
  for (Entry& entry : entries_) {
    entry.is_off = true;
    entry.hook->is_on = false;
  }
}

std::string TensorHooks::close() {
  switch_off();
  return watched_ ? watched_->close() : "";
}

}  // namespace looptap::runtime
