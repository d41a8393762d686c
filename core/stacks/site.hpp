// Gives each distinct stack one address, so that keeping a stack costs a pointer.
#pragma once

#include <span>

#include "stacks/libraries.hpp"

namespace looptap::stacks {

struct Site {
  std::span<const Address> addresses;  ///< innermost first
};

/// The calling thread's stack. It lives for ever. Null once a process has had very many, as
/// recursion can make. Not for a signal handler.
LOOPTAP_API const Site* here();

}  // namespace looptap::stacks
