// A function of the program's own that takes much of the loop's time.
#include "analysis/findings/kinds.hpp"

namespace looptap::analysis {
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
std::set<std::string> loop_functions(const Samples& samples) {
  std::set<std::string> names{"main"};
  for (const SampledStack& stack : samples.stacks) {
    if (stack.share == "other" || stack.share == "data") continue;
    for (const SampledStack::Frame& frame : stack.frames) names.insert(frame.function);
  }
  return names;
}

/// Charges each sample to the outermost function that the loop calls for it.
std::map<std::string, FunctionSamples> by_function(const Samples& samples) {
  const std::set<std::string> of_loop = loop_functions(samples);
  std::map<std::string, FunctionSamples> functions;
  for (const SampledStack& stack : samples.stacks) {
    if (stack.share != "other" || stack.frames.empty()) continue;
    const auto called =
        std::find_if(stack.frames.begin(), stack.frames.end() - 1,
                     [&](const auto& each) { return !of_loop.contains(each.function); });
    FunctionSamples& function = functions[called->function];
    function.count += stack.count;
    function.lines[stack.frames.back().line] += stack.count;
    function.innermost[stack.frames.back().function] += stack.count;
  }
  return functions;
}

Finding describe(const std::string& name, const FunctionSamples& samples, double share) {
  const std::string& line = most_common(samples.lines).first;
  const auto& [inner, inner_count] = most_common(samples.innermost);
  std::string text = fmt::format(
      "{} takes {:.0f}% of the loop's time",
      name.empty() ? "the program's own code" : "`" + printable(name) + "`", 100 * share);
  if (inner != name && 2 * inner_count > samples.count)
    text += ", mostly in `" + printable(inner) + "`";
  if (!line.empty()) text += "; the busiest line is " + printable(line);
  const char* advice = "";
  if (line.empty()) {
    advice = name.empty()
                 ? "The binary is stripped. With its symbols this would name the function, "
                   "and built with -g, the line."
                 : "Built with -g, this would name the line, and functions that are inlined.";
  }
  return {Severity::note,
          "hotspot",
          text,
          advice,
          {{"function", name}, {"line", line}, {"share", share}}};
}

}  // namespace

void find_own_code(const RunData& run, Findings& findings) {
  constexpr std::int64_t fewest_samples = 10;
  for (const auto& [name, samples] : by_function(run.samples)) {
    // A loader's samples may look like the program's own, but the share of `other` is exact.
    const double share = std::min(static_cast<double>(samples.count) * run.samples.share_per_sample,
                                  run.share(infer::Share::other));
    if (share < large_share || samples.count < fewest_samples) continue;
    findings.emplace_back(describe(name, samples, share)).cost = share * run.seconds.total() * 1e9;
  }
}

}  // namespace looptap::analysis
