#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

namespace looptap::analysis {

/// A curve of any length in bounded memory. Neighbouring points merge, and keep their extremes.
class Series {
 public:
  struct Point {
    double x;
    double sum;
    double count;
    double min;
    double max;
  };
  static constexpr std::size_t most_points = 800;

  /// Values that are not finite are left out.
  void add(double x, double value) { add({x, value, 1, value, value}); }
  void add(const Point& point) {
    if (!std::isfinite(point.sum)) return;
    if (points_.empty() || in_last_ >= per_point_) {
      if (points_.size() == most_points) halve();
      points_.push_back(point);
      in_last_ = 1;
    } else {
      merge(points_.back(), point);
      ++in_last_;
    }
  }
  /// Removes the points from `x` on, which a resumed run is about to repeat.
  void drop_from(double x) {
    while (!points_.empty() && points_.back().x >= x) points_.pop_back();
  }
  void sort() { std::ranges::stable_sort(points_, {}, &Point::x); }
  const std::vector<Point>& points() const { return points_; }

 private:
  static void merge(Point& into, const Point& other) {
    into = {into.x, into.sum + other.sum, into.count + other.count, std::min(into.min, other.min),
            std::max(into.max, other.max)};
  }
  void halve() {
    for (std::size_t i = 0; i < most_points / 2; ++i) {
      points_[i] = points_[2 * i];
      merge(points_[i], points_[(2 * i) + 1]);
    }
    points_.resize(most_points / 2);
    per_point_ *= 2;
  }

  std::vector<Point> points_;
  std::int64_t per_point_ = 1;
  std::int64_t in_last_ = 0;
};

}  // namespace looptap::analysis
