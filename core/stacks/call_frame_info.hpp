// Reads .eh_frame, in which a library says how to find each function's caller. No library serves in
// a signal handler: libgcc's unwinder, libunwind and libdw may take locks or allocate, and
// libgcc's also faults on a damaged stack.
#pragma once

#include <cstddef>
#include <cstdint>
#include <looptap/run/error.hpp>

namespace looptap::stacks {

using Address = std::uintptr_t;

/// How to get from a frame to its caller's, on x86-64. The return address lies just below the
/// canonical frame address (CFA), which is also the caller's stack pointer.
struct FrameRule {
  enum class Base : std::uint8_t {
    none,           ///< the stack cannot be followed from here
    stack_pointer,  ///< CFA = rsp + offset
    frame_pointer,  ///< CFA = rbp + offset
    realigned,      ///< CFA is stored at rbp - offset, and the caller's rbp at rbp
  };
  Base base = Base::none;
  std::uint32_t offset = 0;
  std::uint32_t saved_frame_pointer = 0;  ///< how far below the CFA; 0 if rbp is unchanged
};

/// `header` is a library's .eh_frame_hdr. Safe in a signal handler, even if the library is gone.
FrameRule find_frame_rule(Address header, Address instruction) noexcept;

/// The first instruction of the function that holds `instruction`, or 0.
Address find_function(Address header, Address instruction) noexcept;

/// Copies this process's memory, and returns how many bytes were there. It never faults.
LOOPTAP_API std::size_t read_safely(Address from, void* to, std::size_t bytes) noexcept;

}  // namespace looptap::stacks
