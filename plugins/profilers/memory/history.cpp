#include "profilers/memory/history.hpp"

#include <bit>
#include <numeric>
#include <ranges>

namespace looptap::plugins {

/// How far the bytes have fallen in the second half of the run. Tensors that change their size so
/// leave holes in the heap, which fill only slowly.
static double swing_of(const std::vector<Level>& levels) {
  double highest = 0;
  double swing = 0;
  for (const Level& each : levels) {
    if (2 * each.step < levels.back().step) continue;
    highest = std::max(highest, each.bytes);
    swing = std::max(swing, highest - each.bytes);
  }
  return swing;
}

void History::add(std::int64_t steps, std::int64_t step, double seconds, Snapshot snapshot) {
  constexpr std::size_t most_points = 256;
  Point& point =
      points_.emplace_back(Point{steps, step, seconds, {}, ProcessMemory::read().resident});
  for (const auto& [device, totals] : snapshot.devices) {
    point.devices[device] = snapshot.by_kind(device);
    if (device == "cpu") point.outside -= totals.allocated;
  }
  if (std::bit_floor(static_cast<std::uint64_t>(steps)) >
      static_cast<std::uint64_t>(std::exchange(steps_, steps)))
    baseline_ = std::exchange(next_baseline_, snapshot);
  latest_ = std::move(snapshot);
  if (steps / stride_ < std::int64_t{most_points}) return;
  // Of the points in each stride, the last stays.
  stride_ *= 2;
  const auto stride_of = [&](const Point& each) { return (each.steps - 1) / stride_; };
  const auto dropped = std::ranges::unique(std::views::reverse(points_), {}, stride_of);
  points_.erase(points_.begin(), points_.begin() + std::ssize(dropped));
}

std::vector<Level> History::levels_of(const std::string& device) const {
  std::vector<Level> levels;
  for (const Point& point : points_) {
    const auto found = point.devices.find(device);
    const BytesByKind kinds = found != point.devices.end() ? found->second : BytesByKind();
    const std::int64_t bytes =
        device.empty() ? point.outside : std::reduce(kinds.begin(), kinds.end());
    levels.push_back({static_cast<double>(point.steps), point.seconds, static_cast<double>(bytes)});
  }
  return levels;
}

std::vector<Growth> History::find_growth() const {
  constexpr double mib = 1 << 20;
  constexpr std::int64_t least_gain = 8;
  std::vector<Holding> piles;
  std::vector<Holding> graphs;
  std::int64_t tensors_gained = 0;
  for (auto [id, holding] : latest_.holdings) {
    if (const auto before = baseline_.holdings.find(id); before != baseline_.holdings.end()) {
      holding.bytes -= before->second.bytes;
      holding.tensors -= before->second.tensors;
    }
    if (holding.kind == "graph" && holding.tensors >= least_gain) graphs.push_back(holding);
    if (holding.kind == "graph" || holding.bytes <= 0) continue;
    tensors_gained += holding.tensors;
    piles.push_back(std::move(holding));
  }

  std::vector<Growth> found;
  const auto judge = [&](const std::string& device, double least_bytes) {
    const std::vector<Level> levels = levels_of(device);
    const std::optional<Rise> rise = find_rise(levels, least_bytes);
    if (!rise) return;
    Growth& growth = found.emplace_back(
        Growth{device, *rise, levels.back().bytes - levels.front().bytes, piles, graphs});
    // Outside tensors, only a pile of very many can be the cause; and beside a large one, a small
    // pile is chance.
    std::erase_if(growth.piles, [&](const Holding& each) {
      return device.empty()
                 ? static_cast<double>(each.tensors) * 1e6 < rise->bytes ||
                       each.tensors < 8 * least_gain
                 : each.device != device || static_cast<double>(each.bytes) < rise->bytes / 100;
    });
  };
  for (const auto& [device, totals] : latest_.devices) judge(device, 8 * mib);
  // The heap grows by itself as it fragments, and all the more while tensors pile up in it.
  const bool has_suspect = !graphs.empty() || tensors_gained > 100 * least_gain;
  if (std::ranges::count(found, "cpu", &Growth::device) == 0)
    judge("", ((has_suspect ? 4 : 32) * mib) + (4 * swing_of(levels_of("cpu"))));
  return found;
}

}  // namespace looptap::plugins
