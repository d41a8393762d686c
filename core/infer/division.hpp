// How the time outside all scopes divides into shares. Full steps see the operators that fill it,
// and light steps, which only know how long it was, are divided as those were.
#pragma once

#include <algorithm>
#include <cstdint>

#include "infer/shares.hpp"

namespace looptap::infer {

using Tick = std::uint64_t;

/// How stretches of one kind have been divided, with the latest counting most.
class Parts {
 public:
  void learn(const Shares<Tick>& stretch) {
    for (std::size_t i = 0; i < parts_.all.size(); ++i)
      parts_.all[i] = (0.9 * parts_.all[i]) + static_cast<double>(stretch.all[i]);
  }

  /// Adds `ticks` to `totals`. Until it has learnt something, they all go to `fallback`.
  void divide(Tick ticks, Share fallback, Shares<Tick>& totals) const {
    const double whole = parts_.total();
    if (whole <= 0) return void(totals[fallback] += ticks);
    for (std::size_t i = 0; i < parts_.all.size(); ++i)
      totals.all[i] += static_cast<Tick>(static_cast<double>(ticks) * parts_.all[i] / whole);
  }

  bool is_mostly(Share share) const { return 2 * parts_[share] > parts_.total(); }

 private:
  Shares<double> parts_;
};

/// For the time that follows one phase, its stage. Some steps may have a far longer one than the
/// others, as after a rollout.
class Division {
 public:
  /// What a full step has spent in this stage.
  void learn(const Shares<Tick>& step, Tick slack) {
    const Tick total = step.total();
    if (total == 0) return;
    const bool is_usual = usual_ == 0 || total <= longest_usual(slack);
    (is_usual ? of_usual : of_long).learn(step);
    if (!is_usual) longest_ = std::max(total, longest_ - (longest_ / 8));
    // Moving by a bounded part each time, it settles near the median.
    usual_ = usual_ == 0 ? total : std::clamp(total, usual_ - (usual_ / 4), usual_ + (usual_ / 2));
  }

  Tick longest_usual(Tick slack) const { return (4 * usual_) + slack; }
  /// A longer stretch is unlike all that full steps have shown.
  Tick longest_known() const { return 4 * longest_; }

  Parts of_usual;
  Parts of_long;

 private:
  Tick usual_ = 0;
  Tick longest_ = 0;
};

}  // namespace looptap::infer
