// A run's training losses, picked out from its metrics.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace looptap::analysis {

struct Losses {
  struct Value {
    std::int64_t step;
    double value;
  };
  /// No curve is empty.
  std::map<std::string, std::vector<Value>, std::less<>> curves;

  /// Ignores a metric that is no training loss. Drops the steps that a resumed run makes again.
  void add(std::string_view name, std::int64_t step, double value);
};

}  // namespace looptap::analysis
