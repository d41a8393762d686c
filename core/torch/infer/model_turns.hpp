// Notices when a loop turns to another model, as for a new fold or trial, or to a new optimizer.
#pragma once

#include "bridge/run_bridge.hpp"
#include "torch/infer/program.hpp"

namespace looptap::infer {

/// It belongs to the loop's thread.
class ModelTurns {
 public:
  explicit ModelTurns(bridge::RunBridge& bridge) : bridge_(bridge) {}

  void see_update(const Program::Stepped& stepped) {
    if (std::ranges::count(updated_, stepped.number, &Program::Stepped::number) == 0)
      updated_.push_back(stepped);
  }

  /// Call it just before a step ends.
  void end_step() {
    // A loop with shorter turns trains its models together, or makes one for each step.
    constexpr std::int64_t shortest_turn = 5;
    if (updated_.empty()) return;
    const auto goes_on = [&](auto key) {
      return std::ranges::find_first_of(updated_, before_, {}, key, key) != updated_.end();
    };
    const bool is_same_model = goes_on(&Program::Stepped::model);
    if (!is_same_model || !goes_on(&Program::Stepped::number)) {
      const std::int64_t step = bridge_.position().batch;
      if (before_.empty() || step - turned_at_ >= shortest_turn) turn(is_same_model);
      turned_at_ = step;
    }
    before_.swap(updated_);
    updated_.clear();
  }

 private:
  void turn(bool is_same_model) {
    const auto [entry, is_new] = numbers_.try_emplace(updated_.front().model, number_);
    if (is_new && !is_same_model) entry->second = models_++;
    if (!is_same_model) number_ = entry->second;
    if (before_.empty()) return;
    bridge_.switch_model(number_, is_new && !is_same_model);
    if (is_new && !is_same_model) Program::observe().rest(before_);
  }

  bridge::RunBridge& bridge_;
  std::vector<Program::Stepped> updated_;  // in this step
  std::vector<Program::Stepped> before_;
  std::unordered_map<std::int64_t, std::int64_t> numbers_;  // by Stepped::model
  std::int64_t number_ = 0;
  std::int64_t models_ = 0;
  std::int64_t turned_at_ = 0;
};

}  // namespace looptap::infer
