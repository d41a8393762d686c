// What the memory plugin has written to memory.json.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>

namespace looptap::analysis {

/// By rank. It leaves out a file that is damaged, or is older than the Unix time `began(rank)`.
std::map<std::int64_t, nlohmann::json> read_memory_files(
    const std::filesystem::path& folder, const std::function<double(std::int64_t)>& began);

}  // namespace looptap::analysis
