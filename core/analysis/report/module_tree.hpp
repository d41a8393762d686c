#pragma once

#include "analysis/run_folder/run_data.hpp"

namespace looptap::analysis {

/// Each module that was traced or seen: its path and type, the nanoseconds of its own code in a
/// step, forward and backward, its bytes at the peak, and its shapes. The page adds up the
/// children.
nlohmann::json module_tree(const RunData& run);

}  // namespace looptap::analysis
