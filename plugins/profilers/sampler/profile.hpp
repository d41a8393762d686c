// Counts a run's samples by stack, for samples.json.
#pragma once

#include <map>
#include <nlohmann/json.hpp>

#include "support/stacks/stacks.hpp"

namespace looptap::plugins {

class Profile {
 public:
  /// `seconds` is the time since sampling began.
  void add(const char* share, const NamedStack& stack, std::int64_t weight, std::int64_t step,
           double seconds) {
    if (std::exchange(open_step_, step) != step) end_step();
    nlohmann::json frames = nlohmann::json::array();
    for (const looptap_frame& frame : stack.own)
      frames.push_back({frame.function, source_line(frame)});
    add_to(open_, {{"share", share}, {"frames", std::move(frames)}, {"callee", stack.callee}},
           weight);
    open_seconds_ = seconds;
  }

  /// Samples count only once their step has ended, since what follows the last is no part of the
  /// loop.
  void end_steps_before(std::int64_t step) {
    if (open_step_ < step) end_step();
  }

  bool is_empty() const { return counts_.empty(); }

  std::string to_json(double seconds_per_sample, double started) const {
    nlohmann::json stacks = nlohmann::json::array();
    for (const auto& [stack, count] : counts_) stacks.emplace_back(stack)["count"] = count;
    const nlohmann::json whole{{"version", 1},
                               {"started", started},
                               {"seconds", seconds_},
                               {"seconds_per_sample", seconds_per_sample},
                               {"stacks", std::move(stacks)}};
    return whole.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
  }

 private:
  using Counts = std::map<nlohmann::json, std::int64_t>;

  /// Past a limit, new stacks lose their frames, so that a week's profile stays small.
  static void add_to(Counts& counts, nlohmann::json stack, std::int64_t weight) {
    constexpr std::size_t most_stacks = 10'000;
    if (counts.size() >= most_stacks && !counts.contains(stack))
      stack.update({{"frames", nlohmann::json::array()}, {"callee", "(other stacks)"}});
    counts[std::move(stack)] += weight;
  }

  void end_step() {
    for (const auto& [stack, count] : std::exchange(open_, {})) add_to(counts_, stack, count);
    seconds_ = open_seconds_;
  }

  Counts counts_;
  double seconds_ = 0;
  Counts open_;
  double open_seconds_ = 0;
  std::int64_t open_step_ = 0;
};

}  // namespace looptap::plugins
