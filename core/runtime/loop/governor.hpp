// Chooses how many steps are full, so that they add a fixed share to the loop's time.
#pragma once

#include <algorithm>
#include <cstdint>

namespace looptap::runtime {

/// All times are in one unit.
class Governor {
 public:
  /// `budget` is the share of the time that full steps may add.
  explicit Governor(double budget) : whole_budget_(budget), budget_(budget) {}

  /// Full steps that no plugin hears of only keep the shares current, for which few are enough.
  void set_thrifty(bool is_thrifty) {
    budget_ = is_thrifty && whole_budget_ < 1 ? whole_budget_ / 10 : whole_budget_;
  }

  /// Steps have taken `time`, apart from what looptap added to them.
  void count_steps(std::int64_t steps, double time) {
    steps_ += static_cast<double>(steps);
    time_ += time;
    debt_ = std::max(debt_ - (budget_ * time), -cost_);
  }
  /// A full step has added `cost`. One that the user asked for is not `budgeted`.
  void count_cost(double cost, bool is_budgeted) {
    cost_ = cost_ > 0 ? cost_ + ((cost - cost_) / 8) : cost;
    if (is_budgeted) debt_ += cost;
    steps_ *= 0.9;
    time_ *= 0.9;
  }

  /// A plugin has waited for an accelerator. That covers the plugin's kernels, and leaves the queue
  /// empty, which can idle the device for up to a step. The rest was the program's own work.
  void count_wait(double time) { debt_ += std::min(time, time_ / std::max(steps_, 1e-9)); }

  /// The time in which the budget pays for the next full step.
  double pause() const { return std::max(cost_, debt_) / std::max(budget_, 1e-12); }

  /// The first step from `first` on that is to be full. A hash of its number decides for each step.
  /// So the choice follows no period of the program's, and ranks, which wait for each other, choose
  /// the same steps.
  std::int64_t next_full_step(std::int64_t first) const {
    constexpr std::int64_t farthest = 100'000;
    const double chance = time_ / std::max(steps_, 1e-9) / std::max(pause(), 1e-9);
    if (budget_ <= 0) return INT64_MAX;
    if (budget_ >= 1 || chance >= 1) return first;
    const auto limit = static_cast<std::uint64_t>(chance * 0x1p63);
    std::int64_t step = first;
    while (step < first + farthest && mixed(step) / 2 >= limit) ++step;
    return step;
  }

 private:
  static std::uint64_t mixed(std::int64_t step) {
    std::uint64_t bits = (static_cast<std::uint64_t>(step) + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 32)) * 0xd6e8feb86659fd93;
    return (bits ^ (bits >> 32)) * 0xd6e8feb86659fd93;
  }

  double whole_budget_;
  double budget_;
  double cost_ = 0;  // of a usual full step
  double debt_ = 0;  // spent beyond the budget
  // Their ratio is the mean of the recent steps.
  double steps_ = 0;
  double time_ = 0;
};

}  // namespace looptap::runtime
