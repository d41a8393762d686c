#pragma once

#include <nlohmann/json.hpp>

namespace looptap::plugins {

/// For text from a file or a server. Copying a value that nests without limit would overflow the
/// stack.
inline nlohmann::json parse_shallow_json(std::string_view text) {
  return nlohmann::json::parse(text, [](int depth, auto /*event*/, const auto& /*value*/) {
    if (depth > 32) throw std::runtime_error("it nests too deeply");
    return true;
  });
}

}  // namespace looptap::plugins
