// Takes the place of a few functions that only a LibTorch with CUDA has. Scripts do without: they
// load this library out of the reach of others, and have taps of their own.
#include "torch/interpose/cuda.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <dlfcn.h>

#include <set>

#include "bridge/interpreter.hpp"
#include "torch/interpose/observers.hpp"
#include "torch/interpose/signature.hpp"

#define LOOPTAP_GPU_GENERATOR "_ZN2at4cuda6detail23getDefaultCUDAGeneratorEa"

namespace looptap::interpose {
namespace {

/// The definition that `caller` would have got without ours.
void* next_definition(std::atomic<void*>& found, const char* symbol, const void* caller) {
  void* known = found.load(std::memory_order_relaxed);
  if (known == nullptr) found = known = dlsym(RTLD_NEXT, symbol);
  if (known != nullptr) return known;
  // The caller has been loaded with RTLD_LOCAL, and CUDA with it.
  Dl_info library{};
  dladdr(caller, &library);
  return dlsym(dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD), symbol);
}

int wait_in(void* real, void* handle) {
  int status = 0;
  around<&Observer::around_wait>([&] { status = reinterpret_cast<int (*)(void*)>(real)(handle); });
  return status;
}

struct LateSeed {
  std::mutex mutex;
  std::uint64_t seed;
  std::set<const void*> seeded{};
};
constinit std::atomic<LateSeed*> late_seed{nullptr};  // never freed: a program may draw as it ends

}  // namespace

#pragma GCC visibility push(default)
// Weak, so that a program can still link CUDA's runtime statically.
[[gnu::weak]] int synchronize_cuda_stream(void* stream) asm("cudaStreamSynchronize");
[[gnu::weak]] int synchronize_cuda_event(void* event) asm("cudaEventSynchronize");
const at::Generator& gpu_generator(c10::DeviceIndex index) asm(LOOPTAP_GPU_GENERATOR);
#pragma GCC visibility pop

// CUDAStream and CUDAEvent call these two from inline code.
int synchronize_cuda_stream(void* stream) {
  static constinit std::atomic<void*> real{nullptr};
  return wait_in(next_definition(real, "cudaStreamSynchronize", __builtin_return_address(0)),
                 stream);
}

int synchronize_cuda_event(void* event) {
  static constinit std::atomic<void*> real{nullptr};
  return wait_in(next_definition(real, "cudaEventSynchronize", __builtin_return_address(0)), event);
}

const at::Generator& gpu_generator(c10::DeviceIndex index) {
  static constinit std::atomic<void*> real{nullptr};
  const at::Generator& found = reinterpret_cast<decltype(&gpu_generator)>(
      next_definition(real, LOOPTAP_GPU_GENERATOR, __builtin_return_address(0)))(index);
  if (LateSeed* late = late_seed.load(std::memory_order_acquire)) {
    const std::scoped_lock lock(late->mutex);
    // Nothing else can be using the generator yet.
    if (late->seeded.insert(&found).second) at::Generator(found).set_current_seed(late->seed);
  }
  return found;
}

void set_seed(std::uint64_t seed) {
  if (is_linked || bridge::interpreter() != nullptr ||
      dlsym(RTLD_NEXT, LOOPTAP_GPU_GENERATOR) == nullptr)
    return at::manual_seed(seed);
  at::Generator of_cpu = at::detail::getDefaultCPUGenerator();
  const std::scoped_lock lock(of_cpu.mutex());
  of_cpu.set_current_seed(seed);
  late_seed = new LateSeed{.mutex = {}, .seed = seed};
}

}  // namespace looptap::interpose
