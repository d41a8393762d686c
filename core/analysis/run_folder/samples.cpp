#include "analysis/run_folder/samples.hpp"

namespace looptap::analysis {

Samples read_samples(const std::filesystem::path& folder, const RunStart& began) {
  Samples samples;
  read_snapshots(folder, "samples", began, [&](std::int64_t rank, const nlohmann::json& whole) {
    if (rank != 0) return;
    Samples counts;
    for (const nlohmann::json& stack : whole.at("stacks")) {
      std::vector<std::string> names{stack.at("share").get<std::string>()};
      std::string line;
      for (const nlohmann::json& frame : stack.at("frames")) {
        names.push_back(frame.at(0) == "" ? "(no symbol)" : frame.at(0).get<std::string>());
        line = frame.at(1);
      }
      if (!line.empty()) names.back() += " " + line;
      if (stack.at("callee") != "") names.push_back(stack.at("callee"));
      counts[names] += stack.at("count").get<std::uint32_t>();
    }
    samples = std::move(counts);
  });
  return samples;
}

}  // namespace looptap::analysis
