// A strict layer over yaml-cpp, which on its own accepts duplicate keys and ignores `<<`.
#pragma once

#include <cstddef>
#include <string>

#include "config/diagnostics.hpp"
#include "config/node.hpp"

namespace looptap::config {

inline constexpr std::size_t max_config_bytes = std::size_t{4} << 20;
inline constexpr std::size_t max_config_nodes = 100'000;
inline constexpr std::size_t max_config_depth = 64;

/// Parses one document, with aliases and merges expanded. Throws ConfigError for bad syntax; other
/// faults are left on their nodes, for report_problems.
Node read_yaml(std::string bytes, const std::string& source);

void report_problems(const Node& node, Diagnostics& diagnostics);

}  // namespace looptap::config
