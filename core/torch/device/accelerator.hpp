// What every accelerator offers through LibTorch's general interfaces.
#pragma once

#include <c10/core/Event.h>

#include <deque>
#include <vector>

#include "bridge/device_queue.hpp"

namespace looptap::device {

bool is_accelerator(c10::Device device);

/// The process trains on this device, which is_capturing() is to ask from now on.
void note_in_use(c10::Device device);
bool is_any_in_use();
/// Whether this thread is capturing a graph. It must then neither record events nor read values.
bool is_capturing();

/// The stream that is current on one device, as the loop's thread sees it.
class StreamQueue final : public bridge::DeviceQueue {
 public:
  StreamQueue(c10::Device device, bool (*is_loop_thread)());

  std::string name() const override { return stream_.device().str(); }
  Event record() override;
  bool has_reached(Event event) override;
  void wait_for(Event event) override;
  double ns_between(Event earlier, Event later) override;
  void release(Event event) override;

 private:
  c10::Stream stream_;
  bool (*is_loop_thread_)();
  std::deque<c10::Event> events_;
  std::vector<Event> free_;
};

}  // namespace looptap::device
