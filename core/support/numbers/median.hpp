#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <vector>

namespace looptap {

/// The upper of the two middle values, if their number is even; 0 if there are none.
inline double median_of(std::vector<double> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + static_cast<std::ptrdiff_t>(values.size() / 2);
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

/// The median of what `measure` gives for each item.
template <class Range, class Measure>
double median_over(Range&& items, const Measure& measure) {
  std::vector<double> values;
  std::ranges::transform(items, std::back_inserter(values), measure);
  return median_of(std::move(values));
}

}  // namespace looptap
