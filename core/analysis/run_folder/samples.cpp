#include "analysis/run_folder/samples.hpp"

namespace looptap::analysis {

using nlohmann::json;

static std::vector<std::string> names_in(const json& stack, const char* root, bool is_waiting) {
  std::vector<std::string> names{stack.at(root).get<std::string>()};
  std::string line;
  for (const json& frame : stack.at("frames")) {
    names.push_back(frame.at(0) == "" ? "(no symbol)" : frame.at(0).get<std::string>());
    line = frame.at(1);
  }
  if (!line.empty()) names.back() += " " + line;
  if (stack.at("callee") != "") names.push_back(stack.at("callee"));
  if (is_waiting) names.emplace_back("(waiting)");
  return names;
}

Samples read_samples(const std::filesystem::path& folder, const RunStart& began) {
  Samples samples;
  read_snapshots(folder, "samples", began, [&](std::int64_t rank, const json& whole) {
    if (rank != 0) return;
    Samples read;
    const double per_sample = whole.at("seconds_per_sample");
    for (const json& stack : whole.at("stacks"))
      read.loop[names_in(stack, "share", false)] += stack.at("count").get<double>() * per_sample;
    for (const json& stack : whole.value("waits", json::array()))
      read.loop[names_in(stack, "share", true)] += stack.at("seconds").get<double>();
    for (const json& stack : whole.value("threads", json::array())) {
      read.threads[names_in(stack, "thread", stack.at("is_waiting"))] +=
          stack.at("seconds").get<double>();
    }
    samples = std::move(read);
  });
  return samples;
}

}  // namespace looptap::analysis
