#include "checks/shared/own_code.hpp"

namespace looptap::checks {
namespace {

using Counts = std::map<std::string, std::int64_t>;

struct FunctionSamples {
  std::int64_t count = 0;
  Counts lines;
  Counts innermost;  // the functions that it calls, or itself
};

const Counts::value_type& most_common(const Counts& counts) {
  return *std::ranges::max_element(counts, {}, &Counts::value_type::second);
}

/// The functions that the loop itself is in, since they also run the model.
std::set<std::string> loop_functions(const json& stacks) {
  std::set<std::string> names{"main"};
  for (const json& stack : stacks) {
    if (stack.at("share") == "other" || stack.at("share") == "data") continue;
    for (const json& frame : stack.at("frames")) names.insert(frame.at(0).get<std::string>());
  }
  return names;
}

}  // namespace

std::vector<OwnFunction> own_functions(const json& stacks) {
  const std::set<std::string> of_loop = loop_functions(stacks);
  std::map<std::string, FunctionSamples> by_name;
  for (const json& stack : stacks) {
    const json& frames = stack.at("frames");
    if (stack.at("share") != "other" || frames.empty()) continue;
    const auto called = std::find_if(frames.begin(), frames.end() - 1, [&](const json& each) {
      return !of_loop.contains(each.at(0));
    });
    const std::int64_t count = stack.at("count");
    FunctionSamples& function = by_name[called->at(0)];
    function.count += count;
    function.innermost[frames.back().at(0)] += count;
    function.lines[frames.back().at(1)] += count;
  }
  std::vector<OwnFunction> functions;
  for (const auto& [name, samples] : by_name) {
    const auto& [inner, count] = most_common(samples.innermost);
    functions.push_back({name, samples.count, most_common(samples.lines).first,
                         inner != name && 2 * count > samples.count ? inner : ""});
  }
  return functions;
}

}  // namespace looptap::checks
