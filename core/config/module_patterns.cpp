#include "config/module_patterns.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>

#include "base/classic_locale.hpp"
#include "support/text/text.hpp"

namespace looptap::config {
namespace {

struct Pattern {
  explicit Pattern(const std::string& text)
      : excludes(text.starts_with('!')), glob(text.substr(excludes ? 1 : 0)) {
    constexpr std::string_view type_prefix = "type:";
    is_of_type = glob.starts_with(type_prefix);
    if (is_of_type) glob = std::string(trim(glob.substr(type_prefix.size())));
  }

  const std::string& subject(const ModuleName& module) const {
    return is_of_type ? module.type : module.path;
  }
  bool matches(const ModuleName& module) const {
    const base::ClassicLocale classic;
    return fnmatch(glob.c_str(), subject(module).c_str(), 0) == 0;
  }

  bool excludes;
  std::string glob;
  bool is_of_type = false;
};

std::string advice_for(const Pattern& pattern, const std::vector<ModuleName>& modules) {
  if (modules.empty()) return "the program watches no model; call looptap::watch(run, *model)";
  if (std::ranges::count(modules, pattern.glob, &ModuleName::type) > 0) {
    return fmt::format("for a type, write 'type:{}'", pattern.glob);
  }
  std::vector<std::string> names;
  for (const ModuleName& module : modules) {
    const std::string& name = pattern.subject(module);
    if (!name.empty() && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  const std::string stem = pattern.glob.substr(0, pattern.glob.find(".*"));
  if (const auto close = nearest(stem, names)) {
    return fmt::format("did you mean '{}'?", *close);
  }
  constexpr std::size_t most = 12;
  const bool has_more = names.size() > most;
  names.resize(std::min(names.size(), most));
  return fmt::format("there are {}{}", fmt::join(names, ", "), has_more ? " and more" : "");
}

}  // namespace

bool passes(const std::vector<std::string>& patterns, const ModuleName& module) {
  bool must_be_named = false;
  bool is_named = false;
  for (const std::string& text : patterns) {
    const Pattern pattern(text);
    if (pattern.excludes && pattern.matches(module)) return false;
    must_be_named = must_be_named || !pattern.excludes;
    is_named = is_named || pattern.matches(module);
  }
  return is_named || !must_be_named;
}

std::string pattern_problem(const std::vector<std::string>& patterns,
                            const std::vector<ModuleName>& modules) {
  for (const std::string& text : patterns) {
    const Pattern pattern(text);
    if (std::ranges::none_of(modules,
                             [&](const auto& module) { return pattern.matches(module); })) {
      return fmt::format("'{}' matches no module; {}", text, advice_for(pattern, modules));
    }
  }
  const bool passes_any =
      std::ranges::any_of(modules, [&](const auto& module) { return passes(patterns, module); });
  return passes_any || patterns.empty() ? "" : "its exclusions leave no module";
}

}  // namespace looptap::config
