// The processor's sticky flags for an overflow, a division by zero and an invalid operation.
// Arithmetic cannot make a NaN or an infinity of finite values without raising one.
#pragma once

#include <array>
#include <cstdint>

namespace looptap::base {

#ifdef __x86_64__

inline constexpr unsigned fault_flags = 0b1101;

/// Moves the flags from the SSE unit to the x87 unit. The C library reads and clears both as one,
/// so a program that calls fetestexcept() finds what it would have found.
[[gnu::noinline, gnu::cold]] inline void set_flags_aside(unsigned state) {
  std::uint16_t control = 0;
  asm volatile("fnstcw %0" : "=m"(control));
  if ((control & fault_flags) != fault_flags) return;  // the program traps them, so they stay up
  std::uint16_t status = 0;
  asm volatile("fnstsw %0" : "=m"(status));
  if ((state & fault_flags & ~status) != 0) {
    std::array<std::uint32_t, 7> environment{};
    asm volatile("fnstenv %0" : "=m"(environment));
    environment[1] |= state & fault_flags;
    asm volatile("fldenv %0" : : "m"(environment));
  }
  __builtin_ia32_ldmxcsr(state & ~fault_flags);
}

[[gnu::always_inline]] inline bool are_float_flags_up() {
  return (__builtin_ia32_stmxcsr() & fault_flags) != 0;
}

/// Whether the calling thread has raised one since the last call.
[[gnu::always_inline]] inline bool take_float_flags() {
  const unsigned state = __builtin_ia32_stmxcsr();
  if ((state & fault_flags) == 0) [[likely]]
    return false;
  set_flags_aside(state);
  return true;
}

/// An emulator, such as Valgrind, may not keep them.
inline bool has_float_flags() {
  constexpr unsigned without_traps = 0x1f80;
  const unsigned before = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(without_traps);
  float value = 1e30F;
  asm volatile("mulss %0, %0" : "+x"(value));
  const bool is_raised = (__builtin_ia32_stmxcsr() & fault_flags) != 0;
  __builtin_ia32_ldmxcsr(before);
  return is_raised;
}

#else

inline bool are_float_flags_up() { return true; }
inline bool take_float_flags() { return true; }
inline bool has_float_flags() { return false; }

#endif

}  // namespace looptap::base
