// Tells memory that keeps growing from memory that warms up, levels off or goes up and down.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <span>

namespace looptap::plugins {

/// The bytes in use as a step ended.
struct Level {
  double step;
  double seconds;
  double bytes;
};

struct Trend {
  double bytes_per_step;
  double bytes_per_second;
};

/// Empty unless the lowest level has risen in each quarter of `levels`, and still does at the end.
inline std::optional<Trend> steady_rise(std::span<const Level> levels) {
  if (levels.size() < 12) return std::nullopt;
  // Only full steps give a level, and those are not evenly spaced.
  std::array<std::size_t, 13> edges{};
  const double first_step = levels.front().step;
  const double length = levels.back().step - first_step;
  for (std::size_t i = 1; i < 12; ++i) {
    const double step = first_step + (length * static_cast<double>(i) / 12);
    edges.at(i) = std::ranges::lower_bound(levels, step, {}, &Level::step) - levels.begin();
  }
  edges.back() = levels.size();
  for (std::size_t i = 3; i < edges.size(); i += 3) {
    if (edges.at(i) < edges.at(i - 3) + 2) return std::nullopt;
  }
  const auto floor_of = [&](std::size_t first_twelfth, std::size_t twelfths) {
    const std::size_t begin = edges.at(first_twelfth);
    return std::ranges::min(levels.subspan(begin, edges.at(first_twelfth + twelfths) - begin), {},
                            &Level::bytes);
  };
  const std::array floors{floor_of(0, 3), floor_of(3, 3), floor_of(6, 3), floor_of(9, 3)};
  const double rise = floors[3].bytes - floors[0].bytes;
  for (std::size_t i = 1; i < floors.size(); ++i) {
    if (floors.at(i).bytes - floors.at(i - 1).bytes <= rise / 12) return std::nullopt;
  }
  if (rise <= 0 || floor_of(11, 1).bytes - floors[3].bytes <= rise / 18) return std::nullopt;
  // Over the same distance at both ends, since memory may grow in rare jumps.
  const Level first = floor_of(0, 1);
  const Level last = floor_of(11, 1);
  const double per_step = (last.bytes - first.bytes) / (levels[edges[11]].step - first_step);
  return Trend{per_step,
               per_step * length / std::max(levels.back().seconds - levels.front().seconds, 1e-9)};
}

struct Rise : Trend {
  double bytes;  ///< how much it has grown in the stretch that was judged
};

/// Judges the second half of a run, where warming up is over; or else a later stretch, for a leak
/// that began late. That has to have grown by more, as a short stretch is easily mistaken.
inline std::optional<Rise> find_rise(std::span<const Level> levels, double least_bytes) {
  for (const std::size_t part : {2, 4, 8}) {
    if (levels.empty()) break;
    const double from = levels.back().step * (1 - (1.0 / static_cast<double>(part)));
    const std::span stretch(std::ranges::upper_bound(levels, from, {}, &Level::step), levels.end());
    const auto earlier = levels.first(levels.size() - stretch.size());
    const std::optional<Trend> trend = steady_rise(stretch);
    // If memory was this high before, it is a buffer that fills and empties, and not a leak.
    if (!trend || earlier.empty() ||
        std::ranges::max(earlier, {}, &Level::bytes).bytes >= stretch.back().bytes)
      continue;
    const double grown = trend->bytes_per_step * (stretch.back().step - stretch.front().step);
    if (grown >= least_bytes * (part == 2 ? 1 : 16)) return Rise{*trend, grown};
  }
  return std::nullopt;
}

}  // namespace looptap::plugins
