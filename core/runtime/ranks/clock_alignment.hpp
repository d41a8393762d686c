#pragma once

#include <looptap/run/cluster.hpp>

#include "record/clock.hpp"

namespace looptap::runtime {

struct ClockAlignment {
  std::int64_t offset_ns = 0;
  std::int64_t error_bound_ns = -1;  // negative if the clock was left as it is
};

/// Moves the clock to rank 0's. Every rank must call it.
ClockAlignment align_clock(record::Clock& clock, const Meeting& meet, const Ranks& self);

}  // namespace looptap::runtime
