// The memory in use at the ends of a run's steps, thinned out so that a week's stays small.
#pragma once

#include <boost/container/flat_map.hpp>
#include <boost/container/small_vector.hpp>
#include <optional>

#include "profilers/memory/process.hpp"
#include "profilers/memory/snapshot.hpp"
#include "profilers/memory/trend.hpp"

namespace looptap::plugins {

struct Growth {
  std::string device;  ///< empty if it is the process's memory outside tensors
  Rise rise;
  double bytes_since_start = 0;
  std::vector<Holding> piles;  ///< with what each has gained
  std::vector<Holding> graphs;
};

class History {
 public:
  struct Point {
    std::int64_t steps;
    std::int64_t step;
    double seconds;
    /// Kept in place. A small block that stays would often lie beside a large tensor's, and glibc
    /// then cannot reuse that one's memory for a tensor of the same size.
    boost::container::small_flat_map<std::string, BytesByKind, 2> devices;
    std::int64_t outside;  ///< the process's memory that is no tensor's
  };

  /// Whether add() should be called, now that this many steps have ended.
  bool is_due(std::int64_t steps) const { return steps / stride_ > steps_ / stride_; }
  /// With longer gaps between its points, it could not tell a trend.
  static std::int64_t longest_gap_after(std::int64_t steps) { return 1 + (steps / 26); }
  void add(std::int64_t steps, std::int64_t step, double seconds, Snapshot snapshot);

  const std::vector<Point>& points() const { return points_; }
  std::vector<Growth> find_growth() const;

 private:
  std::vector<Level> levels_of(const std::string& device) const;

  std::int64_t stride_ = 1;
  std::int64_t steps_ = 0;  // at the last point
  std::vector<Point> points_;
  Snapshot latest_;
  /// From between a quarter and a half of the way through the run, and the one that is to follow
  /// it.
  Snapshot baseline_;
  Snapshot next_baseline_;
};

}  // namespace looptap::plugins
