// How a rank has died, from its flight file.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>

#include "formats/flight/reader.hpp"

namespace looptap::stacks {

struct Recovered {
  formats::Flight flight;
  nlohmann::json crash;  ///< what crash.json holds
};

/// For a rank that no longer runs. The first call also writes its crash.json and the trace of its
/// last steps, if the folder can be written. Nothing if it has left no file that can be read; then
/// `problem` is set if there is one that cannot.
std::optional<Recovered> recover_crash(const std::filesystem::path& run_folder, std::int64_t rank,
                                       std::string* problem = nullptr);

/// A rank's crash.json, which may be an earlier attempt's. Null if it has none that is sound.
nlohmann::json read_crash_file(const std::filesystem::path& run_folder, std::int64_t rank);

}  // namespace looptap::stacks
