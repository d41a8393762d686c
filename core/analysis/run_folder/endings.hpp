// What the run's ranks have left of crashes and hangs.
#pragma once

#include <optional>

#include "analysis/run_folder/run_data.hpp"
#include "formats/flight/reader.hpp"

namespace looptap::analysis {

/// Fills the run's `crashes` and `hangs`, for which it needs its `statuses`. Returns the flight of
/// the first rank, if that has died.
std::optional<formats::Flight> read_endings(RunData& run);

/// "running", "finished", "stopped" by a signal that asked for it, or "failed".
std::string_view ending_of(const RunData& run);

/// Whether the file with these facts was written by the attempt that the rank's status is of.
bool is_of_last_attempt(const RunData& run, std::int64_t rank, const nlohmann::json& facts);

}  // namespace looptap::analysis
