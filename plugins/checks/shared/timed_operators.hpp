// What the topic `operators` says of the steps whose operators were timed.
#pragma once

#include "checks/shared/run_rule.hpp"

namespace looptap::checks {

/// A line that calls many operators, which each do next to nothing.
struct BusyLine {
  std::string function;
  std::string line;
  std::int64_t calls = 0;
  std::int64_t step = 0;
  bool is_cut_short = false;
  bool runs_model = false;
  std::string commonest{};

  /// "1,536 tiny operators in step 14, such as aten::select"
  std::string in_words(const char* noun) const;
  std::string advice() const;
};

struct HeaviestOperator {
  std::string name;
  std::string line;  // empty in a backward pass or an update, which have one line for all
  double share = 0;  // of the time in operators
};

/// Those of the first rank.
class TimedSteps {
 public:
  explicit TimedSteps(std::vector<json> facts);

  /// "steps 14, 30 and 62", or "7 steps from 14 to 1,022".
  std::string in_words(const char* noun) const;
  std::optional<HeaviestOperator> heaviest() const;
  /// The line with most, if it has them in most of the steps.
  std::optional<BusyLine> tiny() const;
  /// By step, how many operators its forward passes ran.
  std::map<std::int64_t, std::int64_t> forward_calls() const;

 private:
  std::vector<json> steps_;
};

}  // namespace looptap::checks
