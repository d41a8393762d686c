#pragma once

#include <functional>

#include "analysis/run_folder/run_data.hpp"

namespace looptap::analysis {

/// Reads every trace under a folder, one window at a time. A step that is in several files counts
/// once. `began_ns` gives the Unix time at which a rank's run began. Older windows are left out,
/// and so are other runs' folders inside this one.
/// It also leaves out the windows before `training_ns`, whose steps were only calls of a model.
Traced digest_traces(const std::filesystem::path& folder,
                     const std::function<std::int64_t(std::int64_t rank)>& began_ns,
                     std::int64_t training_ns);

}  // namespace looptap::analysis
