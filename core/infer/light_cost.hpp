// Estimates what looptap adds to light steps. Timing their hooks would cost as much as the hooks
// do. But they run for the same operators and tensors as those of a full step, which are timed.
#pragma once

#include <algorithm>
#include <array>

#include "infer/division.hpp"

namespace looptap::infer {

class LightCost {
 public:
  void learn(const Shares<Tick>& full_step) {
    double work = 0;
    for (const Share share : with_operators) work += static_cast<double>(full_step[share]);
    if (work <= 0) return;
    // It follows the cheapest recent steps, in which no plugin had rare work to do.
    const double added = static_cast<double>(full_step[Share::looptap]) / work;
    added_in_full_ = std::min(added, (1.02 * added_in_full_) + 0.001);
  }

  /// Moves the estimate to looptap's share, out of those in which the hooks ran.
  void charge(Shares<Tick>& light_steps) const {
    const double added = of_full_cost * added_in_full_;
    for (const Share share : with_operators) {
      const auto own =
          static_cast<Tick>(static_cast<double>(light_steps[share]) * added / (1 + added));
      light_steps[share] -= own;
      light_steps[Share::looptap] += own;
    }
  }

 private:
  /// Fitted to the table in docs/performance.md.
  static constexpr double of_full_cost = 0.08;
  static constexpr std::array with_operators = {Share::forward, Share::backward, Share::optimizer,
                                                Share::eval, Share::inference};

  double added_in_full_ = 2;
};

}  // namespace looptap::infer
