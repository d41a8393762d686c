// What is known of the operator that made a NaN or an infinity, before any of it has a name.
#pragma once

#include <looptap/abi.h>

#include <memory>
#include <string>
#include <vector>

#include "stacks/site.hpp"

namespace looptap::origins {

using Counts = looptap_non_finite;

inline bool any(const Counts& counts) {
  return (counts.nan | counts.positive_infinity | counts.negative_infinity) != 0;
}

inline bool has_new_kind(const Counts& now, const Counts& before) {
  return (now.nan > 0 && before.nan == 0) ||
         (now.positive_infinity > 0 && before.positive_infinity == 0) ||
         (now.negative_infinity > 0 && before.negative_infinity == 0);
}

/// Numbers an autograd node within the process. 0 is no node.
using NodeId = std::uint64_t;

/// Where an operator ran.
struct Place {
  NodeId node = 0;
  const stacks::Site* site = nullptr;
  /// The innermost module that is built in, or has a LOOPTAP_FORWARD line.
  const void* module = nullptr;
  const void* parameter = nullptr;  ///< one that the operator read
};

struct Origin;
using OriginPointer = std::shared_ptr<Origin>;

struct Origin {
  std::uint32_t kind = LOOPTAP_ORIGIN_RESULT;
  Place place{};
  std::int64_t batch = 0;
  Counts counts{};
  std::string operator_name{};  ///< empty if only the stack tells
  std::string node{};
  std::string tensor{};  ///< the parameter or buffer that was written
  Counts held{};         ///< what that tensor was found to hold
  std::vector<looptap_input> inputs{};
  OriginPointer earlier{};  ///< as in looptap_origin
  bool is_half = false;
  bool is_inexact = false;  ///< as in looptap_origin, like the next
  std::int64_t first_batch = 0;
  /// It put infinities there on purpose, so it is not to blame for what is made of them.
  bool is_mask = false;

  // What has become of the values since.
  bool has_led_to_nan = false;
  bool has_reached_scalar = false;
  bool is_handled = false;

  bool was_given() const { return kind == LOOPTAP_ORIGIN_DATA || kind == LOOPTAP_ORIGIN_INPUT; }
};

}  // namespace looptap::origins
