// How the time outside all scopes divides into shares. Full steps see the operators that fill it,
// and light steps, which only know how long it was, are divided as those were.
#pragma once

#include <algorithm>
#include <cstdint>

#include "infer/shares.hpp"

namespace looptap::infer {

using Tick = std::uint64_t;

/// For the time that follows one phase, its stage.
class Division {
 public:
  /// What a full step has spent in this stage.
  void learn(const Shares<Tick>& step, Tick slack) {
    const Tick total = step.total();
    if (total == 0) return;
    if (usual_ == 0 || total <= longest(slack)) {
      for (std::size_t i = 0; i < parts_.all.size(); ++i)
        parts_.all[i] = (0.9 * parts_.all[i]) + static_cast<double>(step.all[i]);
    }
    // Moving by a bounded part each time, it settles near the median.
    usual_ = usual_ == 0 ? total : std::clamp(total, usual_ - (usual_ / 4), usual_ + (usual_ / 2));
  }

  /// A longer stretch is unlike those that full steps have shown.
  Tick longest(Tick slack) const { return (4 * usual_) + slack; }

  /// Adds `ticks` to `totals`. Until a full step has had this stage, they all go to `fallback`.
  void divide(Tick ticks, Share fallback, Shares<Tick>& totals) const {
    const double whole = parts_.total();
    if (whole <= 0) return void(totals[fallback] += ticks);
    for (std::size_t i = 0; i < parts_.all.size(); ++i)
      totals.all[i] += static_cast<Tick>(static_cast<double>(ticks) * parts_.all[i] / whole);
  }

  bool is_mostly(Share share) const { return 2 * parts_[share] > parts_.total(); }

 private:
  Shares<double> parts_;
  Tick usual_ = 0;
};

}  // namespace looptap::infer
