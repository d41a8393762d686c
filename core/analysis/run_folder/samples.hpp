// What the sampler has written to samples.json, for the page's flame graph.
#pragma once

#include "analysis/run_folder/topic_files.hpp"

namespace looptap::analysis {

/// The count of each stack, whose names are its share and then its functions, outermost first.
using Samples = std::map<std::vector<std::string>, std::int64_t>;

Samples read_samples(const std::filesystem::path& folder, const RunStart& began);

}  // namespace looptap::analysis
