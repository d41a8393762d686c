// Takes the calling thread's stack, without a lock, an allocation or a read that could fault.
#pragma once

#include <sys/types.h>

#include <span>

#include "stacks/libraries.hpp"

namespace looptap::stacks {

/// Makes this thread's captures about twenty times as fast. Not for a signal handler.
LOOPTAP_API void prepare_thread();

/// Fills `addresses`, innermost first, and returns how many there are. Each lies inside the
/// instruction that is running in its frame. In a signal handler, pass its third argument to start
/// at the code that was interrupted. On other processors than x86-64, it finds nothing.
LOOPTAP_API std::size_t capture(std::span<Address> addresses,
                                const void* signal_context = nullptr) noexcept;

/// The same for a thread that waits in the kernel, which tells only these two of its registers.
std::size_t capture_from(pid_t thread, Address instruction, Address stack_pointer,
                         std::span<Address> addresses) noexcept;

/// False on a coroutine's or a signal handler's stack, and before prepare_thread().
bool is_on_own_stack(Address address) noexcept;
/// Like capture(), and gives the address on the stack of each return address. The first is its own.
/// It leaves out a script's frames.
std::size_t capture_with_slots(std::span<Address> addresses, std::span<Address> slots) noexcept;

}  // namespace looptap::stacks
