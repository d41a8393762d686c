#pragma once

#include "analysis/run_folder/run_data.hpp"

namespace looptap::analysis {

/// Reads every trace under a folder, one window at a time. A step that several hold counts once.
Traced digest_traces(const std::filesystem::path& folder);

}  // namespace looptap::analysis
