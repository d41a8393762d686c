#pragma once

#include <pthread.h>
#include <sys/mman.h>

#include <csignal>
#include <cstddef>

namespace looptap {

/// The kernel saves up to 12 KiB of registers there, more than the SIGSTKSZ of many programs.
inline constexpr std::size_t least_signal_stack = 24 << 10;

/// Makes sure that this thread has a stack for handlers with SA_ONSTACK. Its own may have
/// overflowed, or be a fiber's that has no room for a signal. Returns false if that cannot be done.
inline bool give_thread_a_signal_stack() {
  static constexpr std::size_t size = 256 << 10;
  // Unlike a thread_local object, a key keeps the main thread's stack during exit().
  static const pthread_key_t own_stack = [] {
    pthread_key_t key{};
    pthread_key_create(&key, [](void* memory) {
      const stack_t none{nullptr, SS_DISABLE, size};
      stack_t last{};
      sigaltstack(nullptr, &last);
      if (last.ss_sp != memory || sigaltstack(&none, nullptr) == 0) munmap(memory, size);
    });
    return key;
  }();
  stack_t stack{};
  if (sigaltstack(nullptr, &stack) != 0) return false;
  if ((stack.ss_flags & SS_DISABLE) == 0 && stack.ss_size >= least_signal_stack) return true;
  stack = {pthread_getspecific(own_stack), 0, size};
  if (stack.ss_sp == nullptr) {
    stack.ss_sp =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (stack.ss_sp == MAP_FAILED) return false;
    pthread_setspecific(own_stack, stack.ss_sp);
  }
  return sigaltstack(&stack, nullptr) == 0;
}

}  // namespace looptap
