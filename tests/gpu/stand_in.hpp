// A stand-in accelerator for machines that have none. Linking this library registers it.
#pragma once

#include <cstdint>

#pragma GCC visibility push(default)

namespace stand_in {

/// An operator keeps the device busy for `op_us`, plus its matrix product's FLOPs at `gflops`.
struct Speed {
  double op_us = 20;
  double gflops = 0.1;
};

/// Totals since the process began. Subtract two readings.
struct Counters {
  std::int64_t ops = 0;     // kernels and copies; views and allocations are free
  std::int64_t syncs = 0;   // calls that wait for the device, whether or not it was busy
  std::int64_t events = 0;  // records of an event
  std::int64_t events_made = 0;
  std::int64_t capture_violations = 0;  // waits, and uses of events, while a graph was captured
  double busy_ms = 0;                   // simulated time of the ops: what a profiler should find
};

void set_speed(Speed speed);
Counters counters();
/// There is one graph, which each capture replaces.
void set_capturing(bool is_capturing);
/// Returns how many kernels it has.
std::int64_t replay();
/// Whether anything has asked the driver about its devices.
bool has_driver_started();

}  // namespace stand_in

#pragma GCC visibility pop
