// Asks the host which operator a NaN came from, and puts the answer into words.
#pragma once

#include <optional>

#include "support/debug/fault.hpp"

namespace looptap::plugins {

struct TracedFault {
  Fault fault;
  std::uint32_t kind;          // a LOOPTAP_ORIGIN_ value
  looptap_non_finite reached;  // what has come of it
  bool is_scaled;
};

class Origins {
 public:
  Origins(const looptap_tensors& table, bool traces_operators)
      : table_(table), traces_operators_(traces_operators) {}

  /// `of` is a LOOPTAP_OF_ value. The fault's step is the one in which the operator ran.
  std::optional<TracedFault> find(std::uint32_t of, const looptap_tensor* tensor = nullptr) const;

 private:
  Fault explain(const looptap_origin& origin) const;

  const looptap_tensors& table_;
  bool traces_operators_;
};

}  // namespace looptap::plugins
