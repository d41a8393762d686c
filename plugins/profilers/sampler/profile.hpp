// Adds up a run's samples by stack, for samples.json.
#pragma once

#include <map>
#include <nlohmann/json.hpp>

#include "support/stacks/stacks.hpp"

namespace looptap::plugins {

/// Samples count only once their step has ended, since what follows the last is no part of the
/// loop.
template <class Weight>
class Profile {
 public:
  /// `labels` set the sample apart from others with the same stack.
  void add(nlohmann::json labels, const NamedStack& stack, Weight weight, std::int64_t step) {
    if (std::exchange(open_step_, step) != step) end_step();
    nlohmann::json& frames = labels["frames"] = nlohmann::json::array();
    for (const looptap_frame& frame : stack.own)
      frames.push_back({function_name(frame), source_line(frame)});
    labels["callee"] = stack.callee;
    add_to(open_, std::move(labels), weight);
  }

  void end_steps_before(std::int64_t step) {
    if (open_step_ < step) end_step();
  }
  void drop_step(std::int64_t step) {
    if (open_step_ == step) open_.clear();
  }
  std::int64_t open_step() const { return open_step_; }

  /// Each stack has its weight at `key`.
  nlohmann::json to_json(const char* key) const {
    nlohmann::json stacks = nlohmann::json::array();
    for (const auto& [stack, weight] : weights_) stacks.emplace_back(stack)[key] = weight;
    return stacks;
  }

 private:
  using Weights = std::map<nlohmann::json, Weight>;

  /// Past a limit, new stacks lose their frames, so that a week's profile stays small.
  static void add_to(Weights& weights, nlohmann::json stack, Weight weight) {
    constexpr std::size_t most_stacks = 10'000;
    if (weights.size() >= most_stacks && !weights.contains(stack))
      stack.update({{"frames", nlohmann::json::array()}, {"callee", "(other stacks)"}});
    weights[std::move(stack)] += weight;
  }

  void end_step() {
    for (const auto& [stack, weight] : std::exchange(open_, {})) add_to(weights_, stack, weight);
  }

  Weights weights_;
  Weights open_;
  std::int64_t open_step_ = 0;
};

}  // namespace looptap::plugins
