// How modules are named in traces and messages.
#pragma once

#include <string>
#include <string_view>

namespace looptap {

/// Joins two module paths: "a.b", or whichever of the two is not empty.
inline std::string join_path(std::string_view outer, std::string_view inner) {
  return std::string(outer).append(outer.empty() || inner.empty() ? "" : ".").append(inner);
}

/// "encoder.2 (Linear)"; for a model without a name, its type.
inline std::string module_label(std::string_view path, std::string_view type) {
  return path.empty() ? std::string(type) : std::string(path).append(" (").append(type).append(")");
}

}  // namespace looptap
