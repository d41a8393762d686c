// One device with one stream, on LibTorch's PrivateUse1 backend. Its memory is the host's, and an
// operator is computed on the CPU as it is called. Only time is simulated: each operator moves a
// "busy until" clock ahead, and whatever would wait for a GPU sleeps until that clock.
#include "stand_in.hpp"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/from_blob.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>
#include <torch/version.h>
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 11
#include <c10/core/CachingDeviceAllocator.h>
#endif

#include <chrono>
#include <map>
#include <set>
#include <thread>

// A backend has to register itself before main().
// NOLINTBEGIN(bugprone-throwing-static-initialization)
namespace stand_in {
namespace {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Milliseconds = std::chrono::duration<double, std::milli>;
using Index = c10::DeviceIndex;
using c10::Stream, std::optional;

constexpr c10::DispatchKeySet keys(c10::DispatchKey::PrivateUse1);
constexpr std::size_t capacity = std::size_t{512} << 20;
std::mutex mutex;  // for the next five
Speed speed;
Counters totals;
Time busy_until;
bool captures = false;
auto& pinned = *new std::set<const void*>;  // never destroyed, since tensors may outlive main()
thread_local bool is_computing = false;     // the copies inside compute() are not the program's

void launch(double flops = 0) {
  if (is_computing) return;
  const std::scoped_lock lock(mutex);
  const Milliseconds cost(speed.op_us / 1e3 + flops / (speed.gflops * 1e6));
  busy_until = std::max(busy_until, Clock::now()) + std::chrono::round<Clock::duration>(cost);
  ++totals.ops;
  totals.busy_ms += cost.count();
}

/// When all that is queued will be done. Adds one to `counter`, if there is one.
Time end_of_queue(std::int64_t Counters::* counter = nullptr) {
  const std::scoped_lock lock(mutex);
  if (counter != nullptr) ++(totals.*counter);
  if (captures) ++totals.capture_violations;
  return std::max(busy_until, Clock::now());
}

void wait_until(Time time = Time::max()) {
  if (!is_computing) std::this_thread::sleep_until(std::min(time, end_of_queue(&Counters::syncs)));
}

void* take_from_host(std::size_t bytes) { return std::aligned_alloc(64, (bytes + 64) / 64 * 64); }

struct PinnedMemory final : c10::Allocator {
  c10::DataPtr allocate(std::size_t bytes) override {
    void* data = take_from_host(bytes);
    const std::scoped_lock lock(mutex);
    pinned.insert(data);
    return {data, data, release, c10::kCPU};
  }
  static void release(void* data) {
    const std::scoped_lock lock(mutex);
    pinned.erase(data);
    std::free(data);
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};
PinnedMemory& pinned_memory = *new PinnedMemory;

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 11
struct DeviceAllocator : c10::DeviceAllocator {
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override {}
  void recordStream(const c10::DataPtr&, Stream) override {}
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(Index) override { return {}; }
  void resetAccumulatedStats(Index) override {}
  void resetPeakStats(Index) override {}
  std::pair<std::size_t, std::size_t> getMemoryInfo(Index) override { return {0, capacity}; }
};
#else
using DeviceAllocator = c10::Allocator;
#endif

struct Books {
  std::mutex mutex;
  std::map<void*, std::size_t> sizes;
  std::size_t allocated = 0;
  std::size_t reserved = 0;
};
Books& books = *new Books;

/// Like CUDA's, it rounds requests up, never gives back what it has reserved, and reports each
/// change under its own lock.
struct Memory final : DeviceAllocator {
  c10::DataPtr allocate(std::size_t wanted) override {
    constexpr std::size_t segment = 2 << 20;
    const std::size_t bytes = (wanted + 511) / 512 * 512;
    const std::scoped_lock lock(books.mutex);
    const auto signed_bytes = static_cast<std::int64_t>(bytes);
    if (books.allocated + bytes > capacity) {
      c10::reportOutOfMemoryToProfiler(signed_bytes, books.allocated, books.reserved, device());
      TORCH_CHECK_WITH(OutOfMemoryError, false, "the stand-in is out of memory");
    }
    void* data = take_from_host(bytes);
    books.sizes[data] = bytes;
    books.allocated += bytes;
    books.reserved = std::max(books.reserved, (books.allocated + segment - 1) / segment * segment);
    c10::reportMemoryUsageToProfiler(data, signed_bytes, books.allocated, books.reserved, device());
    return {data, data, release, device()};
  }
  static void release(void* data) {
    const std::scoped_lock lock(books.mutex);
    const std::size_t bytes = books.sizes.extract(data).mapped();
    books.allocated -= bytes;
    c10::reportMemoryUsageToProfiler(data, -static_cast<std::int64_t>(bytes), books.allocated,
                                     books.reserved, device());
    std::free(data);
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};
Memory& device_memory = *new Memory;

/// Serves c10::Event, c10::Stream and at::accelerator. An event is the time the queue reaches it.
struct Guard final : c10::impl::DeviceGuardImplInterface {
  static Time& time_of(void* event) { return *static_cast<Time*>(event); }
  static bool has_come(Time time) { return time <= Clock::now(); }
  static Stream stream() { return Stream(Stream::DEFAULT, device()); }

  c10::DeviceType type() const override { return c10::kPrivateUse1; }
  Index deviceCount() const noexcept override { return 1; }
  c10::Device getDevice() const override { return device(); }
  c10::Device exchangeDevice(c10::Device) const override { return device(); }
  void setDevice(c10::Device) const override {}
  void uncheckedSetDevice(c10::Device) const noexcept override {}
  Stream getStream(c10::Device) const noexcept override { return stream(); }
  Stream getDefaultStream(c10::Device) const override { return stream(); }
  Stream exchangeStream(Stream) const noexcept override { return stream(); }
  bool queryStream(const Stream&) const override { return has_come(end_of_queue()); }
  void synchronizeStream(const Stream&) const override { wait_until(); }
  // Not marked as an override, since older releases lack it.
  bool isStreamCapturing(const Stream&) const {  // NOLINT(*-override, *-to-static)
    const std::scoped_lock lock(mutex);
    return captures;
  }
  void synchronizeDevice(Index) const override { wait_until(); }

  void record(void** event, const Stream&, Index, c10::EventFlag) const override {
    if (*event == nullptr) {
      *event = new Time;
      end_of_queue(&Counters::events_made);
    }
    time_of(*event) = end_of_queue(&Counters::events);
  }
  void destroyEvent(void* event, Index) const noexcept override { delete &time_of(event); }
  void block(void*, const Stream&) const override {}  // one stream is always in order
  bool queryEvent(void* event) const override {
    end_of_queue();
    return has_come(time_of(event));
  }
  void synchronizeEvent(void* event) const override { wait_until(time_of(event)); }
  double elapsedTime(void* from, void* to, Index) const override {
    return Milliseconds(time_of(to) - time_of(from)).count();
  }
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(Index) const override { return true; }
  Index deviceCount() const override { return 1; }
  Index getCurrentDevice() const override { return 0; }
  const at::Generator& getDefaultGenerator(Index) const override {
    return at::globalContext().defaultGenerator(c10::kCPU);
  }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &pinned_memory; }
  bool isPinnedPtr(const void* data) const override {
    const std::scoped_lock lock(mutex);
    return pinned.contains(data);
  }
};

at::Tensor empty(at::IntArrayRef size, optional<at::ScalarType> type, optional<at::Layout>,
                 optional<at::Device>, optional<bool>, optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(size, &device_memory, keys, c10::dtype_or_default(type), format);
}

at::Tensor empty_strided(at::IntArrayRef size, at::IntArrayRef stride,
                         optional<at::ScalarType> type, optional<at::Layout>, optional<at::Device>,
                         optional<bool>) {
  return at::detail::empty_strided_generic(size, stride, &device_memory, keys,
                                           c10::dtype_or_default(type));
}

/// As with CUDA, a copy to or from the host waits if it is blocking, or goes to pageable memory.
at::Tensor copy_from(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  const at::DisableRecordFunctionGuard hidden_from_profiler;
  launch();
  const bool is_pageable = to.is_cpu() && !Hooks().isPinnedPtr(to.storage().data());
  if (from.device() != to.device() && (!non_blocking || is_pageable)) wait_until();
  const auto on_host = [](const at::Tensor& t) {
    return t.is_cpu() ? t : at::from_blob(t.data_ptr(), t.sizes(), t.strides(), t.dtype());
  };
  on_host(to).copy_(on_host(from));
  return to;
}

at::Tensor copy_from_and_resize(const at::Tensor& from, const at::Tensor& to) {
  return copy_from(from, to.resize_(from.sizes()), false);
}

/// 2mnk for a matrix product, and 0 for all else.
double flops_of(const std::string& name, at::ArrayRef<c10::IValue> arguments) {
  const int left = name == "aten::addmm" || name == "aten::baddbmm" ? 1 : 0;
  if (left == 0 && name != "aten::mm" && name != "aten::bmm") return 0;
  return 2.0 * arguments[left].toTensor().numel() * arguments[left + 1].toTensor().size(-1);
}

/// Every operator that has no kernel below, .item() included.
void compute(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const std::string& name = op.schema().name();
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  for (const c10::IValue& given : arguments)
    TORCH_CHECK(!given.isTensor() || !given.toTensor().is_cpu() || given.toTensor().dim() == 0,
                "Expected all tensors to be on the same device, but ", name, " got one on the CPU");
  launch(flops_of(name, arguments));
  // The host needs a value (item, equal), or a size that depends on values (nonzero, unique).
  if (op.hasTag(at::Tag::data_dependent_output) ||
      (op.hasTag(at::Tag::dynamic_output_shape) && name != "aten::index"))
    wait_until();
  const at::DisableRecordFunctionGuard hidden_from_profiler;
  const bool was_computing = std::exchange(is_computing, true);
  const auto restore = c10::make_scope_exit([&] { is_computing = was_computing; });
  at::native::cpu_fallback(op, stack, /*error_on_views=*/true);
}

/// For operators that touch only sizes and strides, the CPU's kernel serves as it is.
void reshape(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<compute>());
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  c10::register_privateuse1_backend("standin");
  c10::impl::registerDeviceGuard(c10::kPrivateUse1, new Guard);
  c10::SetAllocator(c10::kPrivateUse1, &device_memory);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  library.impl("empty.memory_format", empty).impl("empty_strided", empty_strided);
  library.impl("_copy_from", copy_from).impl("_copy_from_and_resize", copy_from_and_resize);
  library.impl("_has_compatible_shallow_copy_type",  // lets Module::to() move parameters here
               [](const at::Tensor&, const at::Tensor&) { return true; });
  for (const char* name : {"view", "as_strided", "_reshape_alias", "unfold", "view_as_real",
                           "resize_", "set_.source_Tensor", "set_.source_Storage_storage_offset"})
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<reshape>());
  // Left to LibTorch, the first two would fail, the third warn, and the last be many operators.
  for (auto* name : {"convolution", "convolution_backward", "mse_loss", "_foreach_norm.Scalar"})
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<compute>());
}

}  // namespace

void set_speed(Speed wanted) {
  const std::scoped_lock lock(mutex);
  speed = wanted;
}

void set_capturing(bool is_capturing) {
  const std::scoped_lock lock(mutex);
  captures = is_capturing;
}

Counters counters() {
  const std::scoped_lock lock(mutex);
  return totals;
}

}  // namespace stand_in
// NOLINTEND(bugprone-throwing-static-initialization)
