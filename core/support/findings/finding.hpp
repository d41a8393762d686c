// One thing that a report says about a run.
#pragma once

#include <array>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>

namespace looptap {

/// A note can be true of a sound run too.
enum class Severity : std::uint8_t { error, warning, note };

inline const char* name_of(Severity severity) {
  return std::array{"error", "warning", "note"}.at(static_cast<std::size_t>(severity));
}

struct Finding {
  Severity severity;
  std::string kind;
  std::string text;
  std::string advice;
  nlohmann::json facts;
  /// The time that it cost, in nanoseconds, by which findings of one severity are ordered.
  double cost = 0;
};

}  // namespace looptap
