#pragma once

#include <filesystem>

#include "tracking/sheet/row.hpp"

namespace looptap::plugins {

/// Sets the row's cells, and leaves all others as they are. Other processes may do the same at
/// once. Throws, and changes nothing, if the file is not such a sheet.
void update_csv(const std::filesystem::path& file, const Row& row);

}  // namespace looptap::plugins
