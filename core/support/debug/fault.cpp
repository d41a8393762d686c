#include "support/debug/fault.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

namespace looptap {

std::string show_counts(const looptap_non_finite& counts, bool knows_signs) {
  std::vector<std::string> parts;
  for (const auto& [count, name] : {std::pair{counts.nan, "NaN"},
                                    {counts.positive_infinity, "+inf"},
                                    {counts.negative_infinity, "-inf"}}) {
    if (count == LOOPTAP_UNCOUNTED) {
      parts.emplace_back(knows_signs || *name == 'N' ? name : "an infinity");
    } else if (count > 0) {
      parts.push_back(fmt::format("{} {}", fmt::group_digits(count), name));
    }
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

looptap_non_finite at_least(looptap_non_finite counts) {
  for (std::int64_t* count : {&counts.nan, &counts.positive_infinity, &counts.negative_infinity}) {
    if (*count == LOOPTAP_UNCOUNTED) *count = 1;
  }
  return counts;
}

}  // namespace looptap
