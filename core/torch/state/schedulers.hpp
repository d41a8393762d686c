// The learning-rate schedulers in a checkpoint, and warnings about what it would miss of them.
#pragma once

#include <looptap/torch/watch.hpp>
#include <set>

#include "torch/state/restoration.hpp"

namespace looptap::state {

class Schedulers {
 public:
  explicit Schedulers(Warn warn);

  void add(torch::optim::LRScheduler& scheduler, const std::string& name);
  void add(torch::optim::ReduceLROnPlateauScheduler& scheduler, const std::string& name);
  void remove(const void* scheduler) noexcept;

  Dict save() const;
  /// Call it when a checkpoint has been saved. Warns if a resumed run would differ.
  void check_saved(const Position& position, bool has_optimizer);
  /// `saved` may lack some, as when a program has only begun to watch its scheduler. One that it
  /// has is also restored if it is watched before the first step ends.
  void plan(Restoration& restoration, const c10::IValue& saved);

  void begin_step(const Position& position);
  void end_step() { unclaimed_ = {}; }

 private:
  struct Entry {
    std::string name;
    const void* address;
    std::function<std::map<std::string, c10::IValue>()> fields;
    std::function<void(const c10::IValue&)> restore;
  };
  void add(Entry entry);
  std::int64_t total_steps() const;
  void warn_once(const std::string& message);

  Warn warn_;
  std::vector<Entry> entries_;
  std::set<const void*> ever_watched_;
  c10::IValue unclaimed_;  // the schedulers of the checkpoint that was restored
  bool has_warned_ = false;

  // To notice a scheduler that steps between a checkpoint and the next step.
  std::int64_t steps_at_start_ = 0;
  std::optional<bool>
      leads_each_step_;  // it stepped before the first step too, as a resumed run will
  std::int64_t steps_when_saved_ = 0;
  std::optional<std::int64_t> epoch_when_saved_;
};

}  // namespace looptap::state
