// One screen of `looptap watch`.
#pragma once

#include "analysis/run_folder/run_data.hpp"

namespace looptap::cli {

/// `statuses` may be newer than `run` and its `findings`. No line of the gauges is longer than
/// `width`.
std::string live_view(const analysis::RunData& run, const nlohmann::json& findings,
                      const std::vector<nlohmann::json>& statuses, std::size_t width);

}  // namespace looptap::cli
