// The distribution of many durations, in memory that does not grow with their number.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <vector>

namespace looptap {

class Durations {
 public:
  void add(std::int64_t ns) {
    // A bucket holds the durations that share their top 8 bits, and stands for their mean.
    const auto bits = static_cast<std::uint64_t>(std::max<std::int64_t>(ns, 0));
    const int dropped = std::max(0, 56 - __builtin_clzll(bits | 1));
    Bucket& bucket = buckets_[bits >> dropped << dropped];
    ++bucket.count;
    bucket.sum += static_cast<double>(ns);
    ++count_;
    total_ += ns;
  }

  std::int64_t count() const { return count_; }
  std::int64_t total() const { return total_; }

  /// Interpolates between neighbours, as NumPy does. Within 1%.
  double quantile(double fraction) const {
    const double rank = fraction * static_cast<double>(count_ - 1);
    const double below = nth(std::floor(rank));
    return below + ((nth(std::ceil(rank)) - below) * (rank - std::floor(rank)));
  }

 private:
  struct Bucket {
    double count = 0;
    double sum = 0;
  };

  double nth(double rank) const {
    for (const auto& [lowest, bucket] : buckets_) {
      if (rank < bucket.count) return bucket.sum / bucket.count;
      rank -= bucket.count;
    }
    return 0;
  }

  std::map<std::uint64_t, Bucket> buckets_;
  std::int64_t count_ = 0;
  std::int64_t total_ = 0;
};

}  // namespace looptap
