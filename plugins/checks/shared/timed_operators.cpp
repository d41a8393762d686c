#include "checks/shared/timed_operators.hpp"

#include <numeric>

namespace looptap::checks {
namespace {

bool has_own_line(const json& row) {
  return row.at("share") != "backward" && row.at("share") != "optimizer";
}

bool is_in_model(const json& row) {
  return row.at("share") == "forward" || row.at("share") == "inference" ||
         row.at("share") == "eval";
}

std::optional<BusyLine> tiny_in(const json& step) {
  constexpr std::int64_t fewest_calls = 100;
  constexpr double longest = 10e-6;
  struct Line {
    BusyLine found;
    double seconds = 0;
    std::int64_t most = 0;
  };
  std::map<std::pair<std::string, std::string>, Line> lines;
  for (const json& row : step.at("operators")) {
    const std::int64_t calls = row.at("calls");
    const double seconds = row.at("seconds");
    if (!has_own_line(row) || seconds > longest * static_cast<double>(calls)) continue;
    const BusyLine blank{row.at("function"), row.at("line"), 0, step.at("at_step"),
                         step.at("is_cut_short")};
    Line& line = lines.try_emplace({blank.function, blank.line}, Line{blank}).first->second;
    line.found.calls += calls;
    line.found.runs_model = line.found.runs_model || is_in_model(row);
    line.seconds += seconds;
    if (calls > line.most)
      std::tie(line.most, line.found.commonest) =
          std::pair(calls, row.at("name").get<std::string>());
  }
  const auto worst =
      std::ranges::max_element(lines, {}, [](auto& it) { return it.second.seconds; });
  if (worst == lines.end() || worst->second.found.calls < fewest_calls ||
      worst->second.seconds < large_share * step.at("seconds").get<double>())
    return std::nullopt;
  return worst->second.found;
}

}  // namespace

std::string BusyLine::in_words(const char* noun) const {
  return fmt::format("{}{} tiny operators in {} {}, such as {}", is_cut_short ? "at least " : "",
                     with_commas(calls), noun, with_commas(step), commonest);
}

std::string BusyLine::advice() const {
  return runs_model
             ? "Each call costs more than its arithmetic. Where inputs do not depend on each "
               "other, stack them and make one pass over all."
             : "Each call costs more than its arithmetic. Use one operator on the whole "
               "batch, such as index_select or stack.";
}

TimedSteps::TimedSteps(std::vector<json> facts) : steps_(std::move(facts)) {
  std::erase_if(steps_, [](const json& each) { return each.at("rank") != 0; });
  // Steps count from 0 again once a program that called its model begins to train it.
  const auto goes_back = [](const json& later, const json& earlier) {
    return later.at("at_step") <= earlier.at("at_step");
  };
  const auto start = std::adjacent_find(steps_.rbegin(), steps_.rend(), goes_back);
  if (start != steps_.rend()) steps_.erase(steps_.begin(), std::next(start).base());
  // The earliest is still warming up, and is there for a short run.
  if (steps_.size() > 1) steps_.erase(steps_.begin());
}

std::string TimedSteps::in_words(const char* noun) const {
  std::vector<std::string> numbers;
  numbers.reserve(steps_.size());
  for (const json& each : steps_) numbers.push_back(with_commas(each.at("at_step")));
  const std::string last = numbers.back();
  if (numbers.size() > 3)
    return fmt::format("{} {}s from {} to {}", numbers.size(), noun, numbers.front(), last);
  numbers.pop_back();
  return numbers.empty() ? fmt::format("{} {}", noun, last)
                         : fmt::format("{}s {} and {}", noun, fmt::join(numbers, ", "), last);
}

std::optional<HeaviestOperator> TimedSteps::heaviest() const {
  // A stall in one step must not decide, so the slowest counts only as much as the next.
  std::vector<double> times;
  times.reserve(steps_.size());
  for (const json& step : steps_) times.push_back(step.at("seconds"));
  std::ranges::sort(times, std::greater());
  if (times.size() > 1) times[0] = times[1];
  const double total = std::reduce(times.begin(), times.end());
  std::map<std::string, double> shares;
  std::map<std::string, std::map<std::string, double>> lines;
  for (const json& step : steps_) {
    const double whole = total * std::max(step.at("seconds").get<double>() / times.front(), 1.0);
    for (const json& row : step.at("operators")) {
      const double share = row.at("seconds").get<double>() / whole;
      shares[row.at("name")] += share;
      lines[row.at("name")][has_own_line(row) ? row.at("line").get<std::string>() : ""] += share;
    }
  }
  const auto weight = [](const auto& each) { return each.second; };
  const auto top = std::ranges::max_element(shares, {}, weight);
  if (top == shares.end()) return std::nullopt;
  const auto& [line, share] = *std::ranges::max_element(lines.at(top->first), {}, weight);
  return HeaviestOperator{top->first, 2 * share > top->second ? line : "", top->second};
}

std::optional<BusyLine> TimedSteps::tiny() const {
  std::map<std::pair<std::string, std::string>, std::size_t> counts;
  std::optional<BusyLine> usual;
  for (const json& step : steps_) {
    const std::optional<BusyLine> found = tiny_in(step);
    if (found && 2 * ++counts[{found->function, found->line}] > steps_.size()) usual = found;
  }
  return usual;
}

std::map<std::int64_t, std::int64_t> TimedSteps::forward_calls() const {
  std::map<std::int64_t, std::int64_t> calls;
  for (const json& step : steps_) {
    for (const json& row : step.at("operators")) {
      if (is_in_model(row)) calls[step.at("at_step")] += row.at("calls").get<std::int64_t>();
    }
  }
  return calls;
}

}  // namespace looptap::checks
