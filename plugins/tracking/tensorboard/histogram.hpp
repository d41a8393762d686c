// A tensor's finite values, counted in the buckets that PyTorch uses.
#pragma once

#include <looptap/plugin/tensors.hpp>
#include <vector>

namespace looptap::plugins {

struct Histogram {
  Histogram() = default;
  explicit Histogram(const TensorRef& tensor);

  double min = 0;
  double max = 0;
  double count = 0;
  double sum = 0;
  double sum_of_squares = 0;
  std::vector<double> right_edges;
  std::vector<double> counts;
};

}  // namespace looptap::plugins
