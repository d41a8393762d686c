#pragma once

#include <looptap/plugin/tensors.hpp>
#include <looptap/run/error.hpp>

namespace looptap {

/// Prints one finished call on standard output, in one piece, with `prefix` before it.
LOOPTAP_API void print_forward(const TensorEvent& call, bool shape_only, std::string_view prefix);

}  // namespace looptap
