#include "runtime/ranks/clock_alignment.hpp"

#include <algorithm>
#include <looptap/run/error.hpp>
#include <sstream>

namespace looptap::runtime {

// There is a moment at which all ranks are inside one meeting. So the offset between two clocks
// lies between "their entry less our exit" and "their exit less our entry", and each round narrows
// that.
ClockAlignment align_clock(record::Clock& clock, const Meeting& meet, const Ranks& self) {
  constexpr int rounds = 12;
  const auto now = [&] { return clock.map_at(record::now()).ns; };
  std::int64_t lowest = INT64_MIN / 2;
  std::int64_t highest = INT64_MAX / 2;
  std::int64_t entered = 0;
  std::int64_t left = 0;
  for (int round = 0; round <= rounds; ++round) {
    const std::int64_t entering = now();
    std::istringstream theirs(meet(std::to_string(entered) + " " + std::to_string(left), self));
    const std::int64_t leaving = now();
    theirs.imbue(std::locale::classic());
    std::int64_t their_entry = 0;
    std::int64_t their_exit = 0;
    if (!(theirs >> their_entry >> their_exit))
      throw Error("the cluster's `meet` did not return rank 0's text");
    if (round > 0) {
      lowest = std::max(lowest, their_entry - left);
      highest = std::min(highest, their_exit - entered);
    }
    entered = entering;
    left = leaving;
  }
  if (self.rank == 0) return {0, 0};
  if (lowest > highest)
    throw Error("the cluster's `meet` returned before every rank had called it");
  const std::int64_t half = (highest - lowest) / 2;
  clock.shift(lowest + half);
  return {lowest + half, half + 1};
}

}  // namespace looptap::runtime
