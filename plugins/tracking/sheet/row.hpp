// One run's row of a sheet.
#pragma once

#include <string>
#include <variant>
#include <vector>

namespace looptap::plugins {

/// The heading of the first column, which holds the runs' names.
inline constexpr const char* run_heading = "run";

struct Cell {
  std::string heading;
  std::variant<std::string, double> value;

  /// It gets its column, but does not replace what someone has typed there.
  bool is_blank() const { return value == decltype(value)(""); }
};

struct Row {
  std::string run;
  std::vector<Cell> cells{};  // in the order that they were first set
};

}  // namespace looptap::plugins
