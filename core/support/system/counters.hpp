// One reading of the machine, as named counters.
#pragma once

#include <looptap/event.hpp>
#include <string>
#include <vector>

namespace looptap {

inline constexpr double gib = 1024.0 * 1024 * 1024;

struct Counter {
  std::string name;
  const char* category;
  std::vector<looptap_arg> series;

  /// The names of the series must be literals.
  Counter(std::string counter_name, const char* counter_category, std::initializer_list<Arg> values)
      : name(std::move(counter_name)),
        category(counter_category),
        series(values.begin(), values.end()) {}
};
using Counters = std::vector<Counter>;

}  // namespace looptap
