// Turns a flight file into a trace, like those of the flight_recorder plugin.
#pragma once

#include <filesystem>

#include "formats/flight/reader.hpp"

namespace looptap::formats {

/// Writes the last steps and the open spans to `flight/` in the run's folder, and returns the file.
std::filesystem::path write_flight_trace(const Flight& flight,
                                         const std::filesystem::path& run_folder,
                                         const std::string& reason, const std::string& message);

}  // namespace looptap::formats
