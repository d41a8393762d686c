// Compares two dumps, with a block of each in memory at a time.
#pragma once

#include <set>

#include "analysis/dumps/dump_index.hpp"

namespace looptap::analysis {

/// Values agree if |a - b| <= absolute + relative * |b|, or both are NaN or the same infinity.
struct Tolerance {
  double relative;
  double absolute;
};

struct Difference {
  std::int64_t step;
  std::int64_t order;
  std::string key;
  std::vector<std::int64_t> shape_a{};
  std::vector<std::int64_t> shape_b{};
  std::uint64_t values = 0;
  std::uint64_t differing = 0;
  // At the element where they differ most.
  double error = 0;
  std::uint64_t index = 0;
  double a = 0;
  double b = 0;

  std::string module() const;
  bool is_backward() const;
};

struct DumpDiff {
  std::int64_t compared = 0;
  /// In the order that the first dump captured them.
  std::vector<Difference> differences;
  struct Unmatched {
    std::set<std::string> keys;  // in steps that both have
    std::set<std::int64_t> steps;
  };
  Unmatched only_in_a;
  Unmatched only_in_b;
};

DumpDiff diff_dumps(const DumpIndex& a, const DumpIndex& b, Tolerance tolerance);

}  // namespace looptap::analysis
