// The patterns with which users choose modules, as in `module_filter`.
#pragma once

#include <looptap/plugin/text.hpp>  // IWYU pragma: export
#include <looptap/run/error.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace looptap::config {

struct ModuleName {
  std::string path;
  std::string type;
};

/// A pattern is a glob of the path, or with "type:" in front, of the type. "!" in front of either
/// excludes what it matches. If there are only exclusions, every other module passes.
LOOPTAP_API bool passes(const std::vector<std::string>& patterns, const ModuleName& module);

/// Why these patterns make no sense for these modules, or "".
LOOPTAP_API std::string pattern_problem(const std::vector<std::string>& patterns,
                                        const std::vector<ModuleName>& modules);

}  // namespace looptap::config
