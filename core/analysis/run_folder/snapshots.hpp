// The JSON files that plugins rewrite as a run goes on, such as memory.json.
#pragma once

#include <filesystem>
#include <functional>
#include <nlohmann/json.hpp>

namespace looptap::analysis {

/// The Unix time at which a rank's run began.
using RunStart = std::function<double(std::int64_t rank)>;

/// Calls `use` with each rank's STEM.json or STEM.rankN.json. It leaves out a file that is damaged,
/// of an unknown version or from an earlier run, and one for which `use` throws.
void read_snapshots(const std::filesystem::path& folder, const std::string& stem,
                    const RunStart& began,
                    const std::function<void(std::int64_t rank, nlohmann::json&)>& use);

}  // namespace looptap::analysis
