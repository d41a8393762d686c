// Formats numbers for the text of findings.
#pragma once

#include <fmt/format.h>

#include <cmath>
#include <cstdint>
#include <string>

namespace looptap {

/// "8,312"
inline std::string with_commas(std::int64_t number) {
  std::string digits = std::to_string(number);
  for (auto at = std::ssize(digits) - 3; at > (number < 0 ? 1 : 0); at -= 3) digits.insert(at, ",");
  return digits;
}

/// "2.5", "2,040" or "3.1e+09"
inline std::string rounded(double ratio) {
  return ratio >= 9.95 && ratio < 1e9 ? with_commas(std::llround(ratio))
                                      : fmt::format("{:.2g}", ratio);
}

}  // namespace looptap
