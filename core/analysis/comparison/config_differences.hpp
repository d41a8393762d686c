#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace looptap::analysis {

/// For each dotted key on which the resolved configs disagree, each one's value or null. A block
/// that some lack, and the others agree on, is one key with the value "on".
nlohmann::json config_differences(const std::vector<std::string>& configs);

}  // namespace looptap::analysis
