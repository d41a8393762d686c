#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

namespace looptap {

/// Parses untrusted JSON, with a limit on its depth. Copying or printing a value that nests without
/// limit would overflow the stack.
nlohmann::json parse_shallow_json(std::string_view text);

}  // namespace looptap
