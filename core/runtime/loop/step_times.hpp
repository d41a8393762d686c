// Counts steps by their duration, in buckets that are about 4% wide.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <string>

namespace looptap::runtime {

class StepTimes {
 public:
  void add(double seconds) {
    const auto bucket = static_cast<std::int64_t>(std::bit_cast<std::uint64_t>(seconds) >> shift);
    ++counts_[std::clamp<std::int64_t>(bucket - first, 0, std::ssize(counts_) - 1)];
  }

  /// Pairs of the seconds in the middle of a bucket, and its count.
  std::string to_json() const {
    std::string pairs;
    for (std::size_t i = 0; i < counts_.size(); ++i) {
      if (counts_[i] == 0) continue;
      const auto middle = std::bit_cast<double>(((2 * (first + i)) + 1) << (shift - 1));
      pairs += fmt::format("{}[{:.3g},{}]", pairs.empty() ? "" : ",", middle, counts_[i]);
    }
    return "[" + pairs + "]";
  }

 private:
  /// A bucket is a double's exponent, and the first four bits of its fraction.
  static constexpr int shift = 48;
  static constexpr std::int64_t first = std::bit_cast<std::int64_t>(0x1p-20) >> shift;

  std::array<std::uint32_t, std::size_t{16} * 36> counts_{};  // from a microsecond to 18 hours
};

}  // namespace looptap::runtime
