// Names and values as MLflow takes them. The limits are those of its REST API's documentation.
#pragma once

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

namespace looptap::plugins::mlflow {

inline constexpr std::size_t most_metrics = 1000;  // in one request
inline constexpr std::size_t most_params_or_tags = 100;

/// Remembers the key of each name, so that two names never share one.
const std::string& key_of(const std::string& name, std::map<std::string, std::string>& keys);
/// A parameter or a tag. A long value is cut.
nlohmann::json entry(const std::string& key, std::string value);
/// One for each value of a resolved config, by its path: "profiler.prof_schedule.cyclic.active".
std::map<std::string, std::string> values_in(const std::filesystem::path& config);

}  // namespace looptap::plugins::mlflow
