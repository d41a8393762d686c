// A NaN or an infinity, as it is reported.
#pragma once

#include <looptap/abi.h>

#include <cstdint>
#include <string>

namespace looptap {

struct Fault {
  std::int64_t step = 0;
  std::string phase{};   // data, forward, loss, backward, update, buffer or weights
  std::string module{};  // "path (Type)" of the producer, or "" if it is no module
  std::string tensor{};  // "output 0"
  // These three are empty unless it was traced to an operator.
  std::string operator_name{};
  std::string node{};
  std::string line{};
  looptap_non_finite counts{};
  /// What follows "step 3, forward: ".
  std::string text{};
  /// False if it only follows from the previous step's fault, or was seen here before.
  bool is_news = true;

  std::string message() const {
    return "step " + std::to_string(step) + ", " + phase + ": " + text;
  }
};

/// "3 NaN, 1 +inf".
std::string show_counts(const looptap_non_finite& counts, bool knows_signs = true);
/// A device says whether a tensor has such values, but not how many.
looptap_non_finite at_least(looptap_non_finite counts);

}  // namespace looptap
