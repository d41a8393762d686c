// The recorder stores raw ticks; they become nanoseconds later, off the loop's thread.
#pragma once

#include <chrono>
#include <cstdint>
#include <looptap/run/error.hpp>

namespace looptap::record {

using Tick = std::uint64_t;

/// True where the CPU's cycle counter is invariant, unless LOOPTAP_CLOCK=steady.
extern bool use_cycle_counter;

/// The steady clock, in nanoseconds.
Tick steady_ticks() noexcept;
/// For tests: times everything with this clock, in nanoseconds. Call it before a run is made.
LOOPTAP_API void replace_clock(Tick (*read)()) noexcept;
bool is_clock_replaced() noexcept;

/// Reads the CPU's cycle counter. Call it only if use_cycle_counter is true.
inline Tick cycles() noexcept {
#ifdef __x86_64__
  return __builtin_ia32_rdtsc();
#else
  return 0;
#endif
}

inline Tick now() noexcept { return use_cycle_counter ? cycles() : steady_ticks(); }

/// A linear mapping from ticks to Unix time.
struct TickMap {
  Tick tick = 0;
  std::int64_t ns = 0;
  double ns_per_tick = 1;

  std::int64_t length_ns(Tick ticks) const {
    return static_cast<std::int64_t>(static_cast<double>(static_cast<std::int64_t>(ticks)) *
                                     ns_per_tick);
  }
  std::int64_t to_ns(Tick at) const { return ns + length_ns(at - tick); }
};

/// Reads the wall clock once and the steady clock afterwards, so that its times never jump.
class Clock {
 public:
  /// The first in a process takes 2 ms, to measure the counter's rate.
  Clock();

  std::int64_t start_ns() const { return start_ns_; }
  void shift(std::int64_t ns) {
    start_ns_ += ns;
    steady_to_unix_ns_ += ns;
  }
  /// A map that is exact at `tick`, which is recent. Its rate gets better as the process ages.
  TickMap map_at(Tick tick) const;

 private:
  std::int64_t start_ns_;
  std::int64_t steady_to_unix_ns_;
};

}  // namespace looptap::record
