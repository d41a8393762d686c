// What the sampler has written to samples.json.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace looptap::analysis {

struct SampledStack {
  struct Frame {
    std::string function;  // empty in a stripped binary
    std::string line;      // "file.cpp:123", or empty without debug information
  };
  std::string share;
  std::vector<Frame> frames;  // the program's own, outermost first
  std::string callee;
  std::int64_t count = 0;
};

struct Samples {
  std::vector<SampledStack> stacks;
  /// The fraction of the loop's wall time that one sample stands for.
  double share_per_sample = 0;
};

/// Empty if the file is missing or damaged, or is older than the Unix time `began`.
Samples read_samples(const std::filesystem::path& file, double began);

}  // namespace looptap::analysis
