// The learning-rate schedulers that the program watches. The program may move or destroy them, so
// these are copies, which each step of a scheduler renews.
#pragma once

#include <looptap/torch/watch.hpp>

#include "torch/optimizers/optimizer_life.hpp"
#include "torch/state/restoration.hpp"

namespace looptap::state {

class Schedulers {
 public:
  explicit Schedulers(Warn warn) : warn_(std::move(warn)) {}

  /// For an LRScheduler or a ReduceLROnPlateauScheduler.
  template <class Scheduler>
  void add(Scheduler& scheduler, const std::string& given_name);
  void remove(const void* scheduler) noexcept;

  Dict save() const;
  /// `saved` may lack some, as when a program has only begun to watch its scheduler. One that it
  /// has is also restored if it is watched before the first step ends.
  void plan(Restoration& restoration, const c10::IValue& saved);
  void end_step() { unclaimed_ = {}; }

 private:
  struct Entry {
    std::string name;
    std::shared_ptr<SchedulerCopy> copy;
    std::shared_ptr<OptimizerLife> optimizer;
  };

  Warn warn_;
  std::vector<Entry> entries_;
  c10::IValue unclaimed_;  // the schedulers of the checkpoint that was restored
};

}  // namespace looptap::state
