#pragma once

#include <functional>

#include "analysis/run_folder/run_data.hpp"

namespace looptap::analysis {

/// Reads every trace under a folder, one window at a time. A step that is in several files counts
/// once. `began_ns` gives the Unix time at which a rank's run began. Older windows are left out,
/// and so are other runs' folders inside this one.
Traced digest_traces(const std::filesystem::path& folder,
                     const std::function<std::int64_t(std::int64_t rank)>& began_ns);

}  // namespace looptap::analysis
