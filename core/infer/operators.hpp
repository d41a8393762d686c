// What an operator's name says about the part of the loop that it belongs to.
#pragma once

#include <cstdint>
#include <looptap/run/error.hpp>
#include <string_view>

namespace looptap::infer {

enum class Operator : std::uint8_t {
  builds,    ///< makes, copies or gathers a tensor, as is done for a batch
  layer,     ///< a matrix product or a convolution, as in a model
  computes,  ///< any other
};

/// `name` is as in "aten::stack".
LOOPTAP_API Operator kind_of_operator(std::string_view name);

}  // namespace looptap::infer
