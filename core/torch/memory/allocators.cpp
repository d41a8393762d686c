// Takes the place of the functions through which LibTorch's allocators take and report memory.
// Wrapping the CPU's allocator instead would change each tensor's deleter, which programs can see.
#include <ATen/core/grad_mode.h>
#include <torch/csrc/autograd/graph_task.h>

#include "torch/hooks/attachment.hpp"
#include "torch/infer/inferred_loop.hpp"
#include "torch/interpose/signature.hpp"
#include "torch/memory/ledger.hpp"
#include "torch/memory/memory.hpp"
#include "torch/tensors/plain.hpp"

namespace looptap::memory {

/// The calling thread's stack, module and phase.
static Owner this_owner(c10::Device device) noexcept {
  Owner owner{.device = device};
  without_failing([&] {
    infer::Share share = infer::InferredLoop::share_of_this_thread();
    if (share == infer::Share::other && torch::autograd::get_current_graph_task_id() != -1)
      share = infer::Share::backward;
    owner = {.site = stacks::here(),
             .module = hooks::running_module,
             .device = device,
             .share = share,
             .has_gradients = at::GradMode::is_enabled()};
  });
  return owner;
}

/// The ledger's own memory can run out too, which must not reach the program.
template <class Change>
static void in_ledger(const Change& change) noexcept {
  without_failing([&] {
    Ledger& all = ledger();
    const std::scoped_lock lock(all.mutex);
    if (is_followed()) change(all);
  });
}

LOOPTAP_INTERPOSE("_ZN3c109alloc_cpuEm", void*, allocate_on_cpu, std::size_t bytes) {
  if (!is_followed() || bytes == 0) return real_allocate_on_cpu()(bytes);
  const Owner owner = this_owner(c10::kCPU);
  void* address = nullptr;
  try {
    address = real_allocate_on_cpu()(bytes);
  } catch (const c10::Error&) {
    report_failure(owner, static_cast<std::int64_t>(bytes));
    throw;
  }
  in_ledger([&](Ledger& all) { all.add(address, static_cast<std::int64_t>(bytes), owner); });
  return address;
}

LOOPTAP_INTERPOSE("_ZN3c108free_cpuEPv", void, free_on_cpu, void* address) {
  // First, since another thread may get this address as soon as it is free.
  if (is_followed() && address != nullptr) in_ledger([&](Ledger& all) { all.remove(address); });
  real_free_on_cpu()(address);
}

// An accelerator's caching allocator calls these two whether or not LibTorch's profiler is on.
LOOPTAP_INTERPOSE("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE", void, report_usage,
                  void* address, std::int64_t bytes, std::size_t allocated, std::size_t reserved,
                  c10::Device device) {
  real_report_usage()(address, bytes, allocated, reserved, device);
  if (!is_followed() || device.is_cpu() || bytes == 0) return;
  const Owner owner = bytes > 0 ? this_owner(device) : Owner();
  in_ledger([&](Ledger& all) {
    DeviceTotals& totals = all.totals_of(device);
    if (bytes < 0) all.remove(address);
    const std::int64_t before =
        static_cast<std::int64_t>(allocated) - std::max<std::int64_t>(bytes, 0);
    totals.unseen += before - std::exchange(totals.allocated, before);
    totals.reserved = static_cast<std::int64_t>(reserved);
    if (bytes > 0) all.add(address, bytes, owner);
  });
}

LOOPTAP_INTERPOSE("_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE", void, report_out_of_memory,
                  std::int64_t bytes, std::size_t allocated, std::size_t reserved,
                  c10::Device device) {
  real_report_out_of_memory()(bytes, allocated, reserved, device);
  if (is_followed() && !device.is_cpu()) report_failure(this_owner(device), bytes);
}

}  // namespace looptap::memory
