#include "torch/device/accelerator.hpp"

#include <ATen/DeviceAccelerator.h>
#include <dlfcn.h>
#include <torch/csrc/autograd/graph_task.h>

#include <atomic>

namespace looptap::device {
namespace {

/// BACKEND_DEFAULT in older releases, and TIMING in newer ones.
constexpr auto with_timing = static_cast<c10::EventFlag>(1);

constinit std::atomic<c10::DeviceIndex> index_in_use{-1};

c10::Event& event_of(bridge::DeviceQueue::Event event) { return *static_cast<c10::Event*>(event); }

template <class Stream>
bool is_being_captured(const Stream& stream) {
  if constexpr (requires { stream.is_capturing(); }) {
    return stream.is_capturing();
  } else {
    // Older releases can say so only through CUDA. A CUDAStream is a Stream and nothing more.
    // Python loads it out of the reach of RTLD_DEFAULT, which is what null means here.
    static void* const cuda = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    static const auto native_handle = reinterpret_cast<void* (*)(const Stream*)>(
        dlsym(cuda, "_ZNK3c104cuda10CUDAStream6streamEv"));
    static const auto ask =
        reinterpret_cast<int (*)(void*, int*)>(dlsym(cuda, "cudaStreamIsCapturing"));
    if (!stream.device().is_cuda() || native_handle == nullptr || ask == nullptr) return false;
    int status = 0;
    return ask(native_handle(&stream), &status) != 0 || status != 0;
  }
}

}  // namespace

bool is_accelerator(c10::Device device) {
  return !device.is_cpu() && at::accelerator::isAccelerator(device.type());
}

void note_in_use(c10::Device device) {
  index_in_use.store(device.index(), std::memory_order_relaxed);
}

bool is_any_in_use() { return index_in_use.load(std::memory_order_relaxed) >= 0; }

bool is_capturing() {
  const c10::DeviceIndex index = index_in_use.load(std::memory_order_relaxed);
  return index >= 0 && is_being_captured(at::accelerator::getCurrentStream(index));
}

StreamQueue::StreamQueue(c10::Device device, bool (*is_loop_thread)())
    : stream_(at::accelerator::getCurrentStream(device.index())), is_loop_thread_(is_loop_thread) {}

StreamQueue::Event StreamQueue::record() {
  const bool is_loops = is_loop_thread_() || torch::autograd::get_current_graph_task_id() != -1;
  // Events of two streams have no order, so work on any other is not timed.
  if (!is_loops || at::accelerator::getCurrentStream(stream_.device_index()) != stream_ ||
      is_being_captured(stream_))
    return nullptr;
  if (free_.empty()) free_.push_back(&events_.emplace_back(stream_.device_type(), with_timing));
  Event event = free_.back();
  free_.pop_back();
  event_of(event).record(stream_);
  return event;
}

bool StreamQueue::has_reached(Event event) { return !is_capturing() && event_of(event).query(); }

void StreamQueue::wait_for(Event event) {
  if (!event_of(event).query()) event_of(event).synchronize();
}

double StreamQueue::ns_between(Event earlier, Event later) {
  return earlier != later ? event_of(earlier).elapsedTime(event_of(later)) * 1e6 : 0;
}

void StreamQueue::release(Event event) { free_.push_back(event); }

}  // namespace looptap::device
