// Measures how much of the machine the program had, so that a comparison can allow for the rest.
#pragma once

#include <chrono>
#include <map>
#include <optional>

#include "formats/load.hpp"
#include "support/system/core_time.hpp"

namespace looptap::runtime {

/// One thread at a time.
class LoadMeter {
 public:
  /// Since the previous call. Empty at the first, and where the system does not say.
  std::optional<formats::Load> read(pid_t loop_thread);

 private:
  struct Reading {
    std::chrono::steady_clock::time_point at;
    std::map<pid_t, CoreTime> threads;
    double own_seconds = 0;
    MachineTime machine;
  };
  Reading take(pid_t loop_thread) const;

  std::optional<Reading> last_;
};

}  // namespace looptap::runtime
