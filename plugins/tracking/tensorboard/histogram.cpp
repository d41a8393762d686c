#include "tracking/tensorboard/histogram.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

namespace looptap::plugins {
namespace {

class Buckets {
 public:
  Buckets() {
    double edge = 1e-12;
    while (edge < 1e20) {
      edges_.insert(edges_.end(), {edge, -edge});
      edge *= 1.1;
    }
    std::ranges::sort(edges_);
    constexpr std::uint64_t low_bits = (std::uint64_t{1} << dropped_bits) - 1;
    for (std::uint64_t top = 0; top < first_candidate_.size(); ++top) {
      const double lowest = std::min(std::bit_cast<double>(top << dropped_bits),
                                     std::bit_cast<double>((top << dropped_bits) | low_bits));
      first_candidate_[top] = static_cast<std::uint16_t>(
          std::upper_bound(edges_.begin(), edges_.end() - 1, lowest) - edges_.begin());
    }
  }

  const std::vector<double>& right_edges() const { return edges_; }
  /// By a table of the value's top bits, since this runs on the loop's thread for each element.
  std::size_t index_of(double value) const {
    const std::size_t i = first_candidate_[std::bit_cast<std::uint64_t>(value) >> dropped_bits];
    return std::min(i + (edges_[i] <= value ? 1 : 0), edges_.size() - 1);
  }

 private:
  // Values with the same top 16 bits differ by under 7%, so at most one edge lies among them.
  static constexpr int dropped_bits = 48;

  std::vector<double> edges_{0};
  std::vector<std::uint16_t> first_candidate_ = std::vector<std::uint16_t>(1 << 16);
};

}  // namespace

Histogram::Histogram(const TensorRef& tensor) {
  static const Buckets buckets;
  const std::vector<double>& edges = buckets.right_edges();
  std::vector<double> all(edges.size());
  const auto add = [&](double value, double times) {
    min = count == 0 ? value : std::min(min, value);
    max = count == 0 ? value : std::max(max, value);
    count += times;
    sum += value;
    sum_of_squares += value * value;
    all[buckets.index_of(value)] += times;
  };
  std::int64_t implicit_zeros = tensor.info().elements;  // those that a sparse tensor leaves out
  tensor.read_values([&](const double* values, std::size_t size) {
    implicit_zeros -= static_cast<std::int64_t>(size);
    for (const double value : std::span(values, size)) {
      if (std::isfinite(value)) add(value, 1);
    }
  });
  if (implicit_zeros > 0) add(0, static_cast<double>(implicit_zeros));
  if (count == 0) return;
  // One empty bucket stays in front, to give the first its left edge.
  std::size_t first = 0;
  std::size_t end = all.size();
  while (first + 1 < end && all[first] == 0 && all[first + 1] == 0) ++first;
  while (all[end - 1] == 0) --end;
  counts.assign(all.begin() + first, all.begin() + end);
  right_edges.assign(edges.begin() + first, edges.begin() + end);
}

}  // namespace looptap::plugins
