// The contents of memory.json. Each function looks names up, which is too slow for the loop's
// thread.
#pragma once

#include "profilers/memory/history.hpp"

namespace looptap::plugins {

/// Each device's bytes now and at its peak, by kind and by holder.
nlohmann::json devices_to_json(const looptap_stacks& stacks, const Snapshot& snapshot);
nlohmann::json growth_to_json(const looptap_stacks& stacks, const Growth& growth,
                              const Headroom& headroom);
/// Rows of the step, the bytes of each kind on `device`, and those outside tensors.
nlohmann::json points_to_json(const std::vector<History::Point>& points, const std::string& device);
/// What `looptap ctl RUN_FOLDER memory` prints for the result of devices_to_json().
std::string devices_in_words(const nlohmann::json& devices);

}  // namespace looptap::plugins
