// Reads the JSON and JSON Lines files that plugins write to a run folder.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>

namespace looptap::analysis {

/// The Unix time at which a rank's run began.
using RunStart = std::function<double(std::int64_t rank)>;

/// Skips lines that are cut short or malformed, and those for which `use` throws.
void for_each_line(const std::filesystem::path& file,
                   const std::function<void(const nlohmann::json&)>& use);

/// TOPIC.json and TOPIC.jsonl, and the same with ".rankN", by rank.
std::multimap<std::int64_t, std::filesystem::path> topic_files(const std::filesystem::path& folder,
                                                               const std::string& topic);

/// Calls `use` with each of a topic's facts, which get their "rank", until it returns false. It
/// leaves out those that are damaged or from an earlier run.
void read_topic_files(const std::filesystem::path& folder, const std::string& topic,
                      const RunStart& began, const std::function<bool(nlohmann::json&)>& use);

/// The same for a file that its plugin rewrites. It also leaves out one of an unknown version, and
/// one for which `use` throws.
void read_snapshots(const std::filesystem::path& folder, const std::string& topic,
                    const RunStart& began,
                    const std::function<void(std::int64_t rank, nlohmann::json&)>& use);

}  // namespace looptap::analysis
