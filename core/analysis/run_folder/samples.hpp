// What the sampler has written to samples.json, for the page's flame graph.
#pragma once

#include "analysis/run_folder/topic_files.hpp"

namespace looptap::analysis {

struct Samples {
  /// The seconds of each stack, whose functions come outermost first.
  using Stacks = std::map<std::vector<std::string>, double>;

  Stacks loop;     // each begins with its share
  Stacks threads;  // each begins with its thread's name
};

Samples read_samples(const std::filesystem::path& folder, const RunStart& began);

}  // namespace looptap::analysis
