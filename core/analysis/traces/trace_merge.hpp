// Joins traces into one, an event at a time.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

namespace looptap::analysis {

struct MergeResult {
  std::int64_t files = 0;
  std::int64_t events = 0;
  std::set<std::int64_t> ranks;
  std::vector<std::string> warnings;
};

/// Each input is a trace of looptap's, Composer's or torch.profiler's, or a folder of them. An
/// `output` that ends in .gz is compressed. Throws if there is nothing to merge.
MergeResult merge_traces(const std::vector<std::filesystem::path>& inputs,
                         const std::filesystem::path& output);

}  // namespace looptap::analysis
