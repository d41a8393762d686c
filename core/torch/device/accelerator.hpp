// What every accelerator offers through LibTorch's general interfaces.
#pragma once

#include <c10/core/Event.h>
#include <c10/util/FunctionRef.h>

#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "bridge/device_queue.hpp"

namespace looptap::device {

bool is_accelerator(c10::Device device);

/// The process trains on this device, which is_off_limits() is to ask from now on.
void note_in_use(c10::Device device);
bool is_any_in_use();
/// Whether this thread is capturing a graph, or the device has failed. It must then neither record
/// events nor read values.
bool is_off_limits();

/// After an error such as a failed assert in a kernel, every call of a device fails. That error is
/// the program's, so looptap goes quiet, and the program's own next call raises it.
bool has_failed();
/// Returns whether `use` has run to its end. It throws only errors that leave the device usable.
bool unless_failed(c10::function_ref<void()> use);

/// While it lives, this thread's spans get no time on the device.
class Untimed {
 public:
  explicit Untimed(bool is_on) : before_(std::exchange(is_untimed, is_on)) {}
  Untimed(const Untimed&) = delete;
  Untimed& operator=(const Untimed&) = delete;
  ~Untimed() { is_untimed = before_; }

  static inline constinit thread_local bool is_untimed = false;

 private:
  bool before_;
};
/// Whether it is an accelerator, but not the one whose spans are timed.
bool is_untimed(c10::Device device);

/// Runs a wait that a plugin makes to read values. Null until a loop is followed.
inline constinit std::atomic<void (*)(c10::function_ref<void()>)> around_own_wait{nullptr};

/// LibTorch warns of each event that it destroys on a device that has failed, so these leak there.
struct DestroyEvent {
  void operator()(c10::Event* event) const noexcept;
};
using OwnedEvent = std::unique_ptr<c10::Event, DestroyEvent>;
OwnedEvent make_event(c10::DeviceType type, bool with_timing = false);

/// The stream that is current on one device, as the loop's thread sees it.
class StreamQueue final : public bridge::DeviceQueue {
 public:
  StreamQueue(c10::Device device, bool (*is_loop_thread)());

  std::string name() const override { return device_.str(); }
  Event record() override;
  bool has_reached(Event event) override;
  bool wait_for(Event event) override;
  double ns_between(Event earlier, Event later) override;
  void release(Event event) override;

  /// A loop may warm up on one stream and train on another. Call these on its thread: the first as
  /// a backward pass begins, and the second between two steps.
  void see_pass();
  void end_step();

 private:
  c10::Stream stream() const { return c10::Stream::unpack3(id_, device_.index(), device_.type()); }

  c10::Device device_;
  std::atomic<c10::StreamId> id_;  // of the stream that is timed
  c10::StreamId id_of_last_pass_;
  bool (*is_loop_thread_)();
  std::vector<OwnedEvent> events_;
  std::vector<Event> free_;
};

}  // namespace looptap::device
