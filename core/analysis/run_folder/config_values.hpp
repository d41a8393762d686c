// Reads the values of a run's resolved_config.yaml, with their places in its text.
#pragma once

#include <string_view>
#include <vector>

namespace looptap::analysis {

struct ConfigValue {
  std::string_view text;               // without its quotes
  std::vector<std::string_view> keys;  // its own, and those of the blocks around it
};

/// A resolved config is in block style, with one value on a line. Nulls are left out.
std::vector<ConfigValue> values_in(std::string_view config);

}  // namespace looptap::analysis
