#include "analysis/run_folder/samples.hpp"

#include <fstream>

#include "support/text/shallow_json.hpp"

namespace looptap::analysis {

Samples read_samples(const std::filesystem::path& file, double began) {
  std::ifstream stream(file);
  Samples samples;
  try {
    const nlohmann::json whole =
        parse_shallow_json(std::string(std::istreambuf_iterator<char>(stream), {}));
    const double seconds = whole.at("seconds");
    if (whole.at("version") != 1 || whole.at("started") < began || seconds <= 0) return {};
    samples.share_per_sample = whole.at("seconds_per_sample").get<double>() / seconds;
    for (const nlohmann::json& each : whole.at("stacks")) {
      SampledStack& stack = samples.stacks.emplace_back(SampledStack{
          each.at("share"), {}, each.at("callee"), each.at("count").get<std::uint32_t>()});
      for (const nlohmann::json& frame : each.at("frames"))
        stack.frames.push_back({frame.at(0), frame.at(1)});
    }
  } catch (const std::exception&) {
    return {};
  }
  return samples;
}

}  // namespace looptap::analysis
