// An accelerator's queue of work, as far as the core needs it to time spans there.
#pragma once

#include <cstdint>
#include <string>

namespace looptap::bridge {

/// For one thread at a time. Each function may throw.
class DeviceQueue {
 public:
  using Event = void*;

  virtual ~DeviceQueue() = default;

  /// "cuda:0"
  virtual std::string name() const = 0;
  /// Puts an event at the end of the queue. Null if the calling thread's work does not go there.
  virtual Event record() = 0;
  /// Whether the device has come to the event. It never waits, and says no if it may not ask now.
  virtual bool has_reached(Event event) = 0;
  /// False if the device will never come to it.
  virtual bool wait_for(Event event) = 0;
  virtual double ns_between(Event earlier, Event later) = 0;
  /// The event may be used again.
  virtual void release(Event event) = 0;
};

}  // namespace looptap::bridge
