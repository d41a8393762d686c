#include "record/clock.hpp"

#include <cstdlib>
#include <string_view>
#include <thread>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace looptap::record {
namespace {

Tick (*replaced_clock)() = nullptr;

bool has_invariant_counter() noexcept {
  const char* choice = std::getenv("LOOPTAP_CLOCK");
  if (choice != nullptr && std::string_view(choice) == "steady") return false;
#ifdef __x86_64__
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  return __get_cpuid(0x80000007, &eax, &ebx, &ecx, &edx) != 0 && (edx & (1U << 8)) != 0;
#else
  return false;
#endif
}

struct Reading {
  Tick tick;
  std::int64_t steady_ns;
};

/// Reads both clocks a few times and keeps the quickest reading, since one may be interrupted.
Reading read_both() {
  Reading best{};
  Tick tightest = ~Tick{0};
  for (int attempt = 0; attempt < 4; ++attempt) {
    const Tick before = now();
    const auto steady = static_cast<std::int64_t>(steady_ticks());
    const Tick width = now() - before;
    if (width < tightest) {
      tightest = width;
      best = {before + (width / 2), steady};
    }
  }
  return best;
}

const Reading& first_reading() {
  static const Reading first = [] {
    const Reading reading = read_both();
    if (use_cycle_counter) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    return reading;
  }();
  return first;
}

template <class Source>
std::int64_t read_ns() {
  return std::chrono::nanoseconds(Source::now().time_since_epoch()).count();
}

}  // namespace

bool use_cycle_counter = has_invariant_counter();

Tick steady_ticks() noexcept {
  return replaced_clock != nullptr ? replaced_clock()
                                   : static_cast<Tick>(read_ns<std::chrono::steady_clock>());
}

void replace_clock(Tick (*read)()) noexcept {
  replaced_clock = read;
  use_cycle_counter = false;
}

bool is_clock_replaced() noexcept { return replaced_clock != nullptr; }

Clock::Clock()
    : start_ns_(read_ns<std::chrono::system_clock>()),
      steady_to_unix_ns_(start_ns_ - static_cast<std::int64_t>(steady_ticks())) {
  first_reading();
}

TickMap Clock::map_at(Tick tick) const {
  if (!use_cycle_counter) return {tick, static_cast<std::int64_t>(tick) + steady_to_unix_ns_, 1};
  const Reading& first = first_reading();
  const Reading latest = read_both();
  const TickMap map{latest.tick, latest.steady_ns + steady_to_unix_ns_,
                    static_cast<double>(latest.steady_ns - first.steady_ns) /
                        static_cast<double>(latest.tick - first.tick)};
  return {tick, map.to_ns(tick), map.ns_per_tick};
}

}  // namespace looptap::record
