// How modules are named to users, and how users name them.
#pragma once

#include <looptap/run/error.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace looptap::debug {

/// "a.b", or whichever of the two is not empty.
inline std::string join_path(std::string_view outer, std::string_view inner) {
  return std::string(outer).append(outer.empty() || inner.empty() ? "" : ".").append(inner);
}

/// "encoder.2 (Linear)"; for a model without a name, its type.
inline std::string module_label(std::string_view path, std::string_view type) {
  return path.empty() ? std::string(type) : std::string(path).append(" (").append(type).append(")");
}

struct ModuleName {
  std::string path;
  std::string type;
};

/// A pattern is a glob of the path, or with "type:" in front, of the type. With "!" in front of
/// either, it leaves out. If only such patterns are given, they leave out of all modules.
LOOPTAP_API bool passes(const std::vector<std::string>& patterns, const ModuleName& module);

/// Why these patterns make no sense for these modules, or "".
LOOPTAP_API std::string pattern_problem(const std::vector<std::string>& patterns,
                                        const std::vector<ModuleName>& modules);

}  // namespace looptap::debug
