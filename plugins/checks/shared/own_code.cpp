#include "checks/shared/own_code.hpp"

namespace looptap::checks {
namespace {

using Seconds = std::map<std::string, double>;

const Seconds::value_type& longest(const Seconds& all) {
  return *std::ranges::max_element(all, {}, &Seconds::value_type::second);
}

class Tally {
 public:
  /// A sample counts for the outermost of its functions that `is_passed` does not skip.
  void add(const json& stack, double seconds, bool is_waiting,
           const std::function<bool(const std::string&)>& is_passed) {
    const json& frames = stack.at("frames");
    if (frames.empty()) return;
    const auto called = std::find_if(frames.begin(), frames.end() - 1,
                                     [&](const json& each) { return !is_passed(each.at(0)); });
    Function& function = by_name_[called->at(0)];
    function.seconds += seconds;
    function.innermost[frames.back().at(0)] += seconds;
    function.lines[frames.back().at(0)][frames.back().at(1)] += seconds;
    if (is_waiting) function.waiting += seconds;
    if (stack.value("waits_for_thread", false)) function.for_thread += seconds;
  }

  std::vector<OwnFunction> functions() const {
    std::vector<OwnFunction> all;
    for (const auto& [name, each] : by_name_) {
      const auto& [inner, seconds] = longest(each.innermost);
      all.push_back({name, each.seconds, longest(each.lines.at(inner)).first,
                     inner != name && 2 * seconds > each.seconds ? inner : "",
                     2 * each.waiting > each.seconds, 2 * each.for_thread > each.seconds});
    }
    std::ranges::stable_sort(all, std::greater(), &OwnFunction::seconds);
    return all;
  }

 private:
  struct Function {
    double seconds = 0;
    double waiting = 0;
    double for_thread = 0;
    Seconds innermost;                     // the functions that it calls, or itself
    std::map<std::string, Seconds> lines;  // by those
  };
  std::map<std::string, Function> by_name_;
};

bool is_lambda(const std::string& function) {
  return function.find("lambda") != std::string::npos || function.ends_with("operator()");
}

}  // namespace

std::string OwnFunction::in_words() const {
  const std::string& shown = mostly_in.empty() ? name : mostly_in;
  return (shown.empty() ? "the program's own code" : "`" + shown + "`") +
         (busiest_line.empty() ? "" : " (" + busiest_line + ")");
}

std::vector<OwnFunction> Sampled::of_loop(const std::set<std::string>& shares) const {
  // The functions that the loop itself is in also run the model.
  std::set<std::string> of_loop{"main", "<module>"};
  for (const json& stack : fact_.at("stacks")) {
    if (stack.at("share") == "other" || stack.at("share") == "data") continue;
    for (const json& frame : stack.at("frames")) of_loop.insert(frame.at(0).get<std::string>());
  }
  const auto is_passed = [&](const std::string& name) {
    return of_loop.contains(name) || is_lambda(name);
  };
  Tally tally;
  for (const json& stack : fact_.at("stacks")) {
    if (shares.contains(stack.at("share")))
      tally.add(stack, stack.at("count").get<double>() * seconds_per_sample(), false, is_passed);
  }
  for (const json& stack : fact_.value("waits", json::array())) {
    if (shares.contains(stack.at("share"))) tally.add(stack, stack.at("seconds"), true, is_passed);
  }
  return tally.functions();
}

std::vector<OwnFunction> Sampled::holding_up(const std::set<std::string>& shares) const {
  Tally tally;
  for (const json& stack : fact_.value("threads", json::array())) {
    if (shares.contains(stack.at("holds_up")))
      tally.add(stack, stack.at("seconds"), stack.at("is_waiting"), is_lambda);
  }
  return tally.functions();
}

}  // namespace looptap::checks
