#include "analysis/run_folder/config_values.hpp"

#include <algorithm>

namespace looptap::analysis {

std::vector<ConfigValue> values_in(std::string_view config) {
  std::vector<ConfigValue> values;
  std::vector<std::size_t> indents;
  std::vector<std::string_view> keys;
  while (!config.empty()) {
    std::string_view line = config.substr(0, config.find('\n'));
    config.remove_prefix(std::min(line.size() + 1, config.size()));
    std::size_t indent = 0;
    for (; line.starts_with(' ') || line.starts_with("- "); ++indent) line.remove_prefix(1);
    for (; !indents.empty() && indents.back() >= indent; indents.pop_back()) keys.pop_back();
    const std::size_t colon = line.ends_with(':') ? line.size() - 1 : line.find(": ");
    if (colon != line.npos && !line.starts_with('"')) {
      indents.push_back(indent);
      keys.push_back(line.substr(0, colon));
      line.remove_prefix(std::min(colon + 2, line.size()));
    }
    if (line.size() >= 2 && line.starts_with('"')) line = line.substr(1, line.size() - 2);
    if (!line.empty() && line != "null" && line != "[]") values.push_back({line, keys});
  }
  return values;
}

}  // namespace looptap::analysis
