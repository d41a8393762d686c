// What looptap and its plugins tell the user. It all goes to standard error, which leaves standard
// output to the program.
#pragma once

#include <looptap/abi.h>

#include <cstdint>
#include <string_view>

namespace looptap::registry {

void log(std::uint32_t level, std::string_view message);

}  // namespace looptap::registry
