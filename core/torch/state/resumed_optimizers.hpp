// Gives a checkpoint's optimizers to the program's. The program may make one, or add groups to it,
// only once the loop is running. So each gets its state when the program next calls it, which is
// also the only time that its address is certain.
#pragma once

#include <list>

#include "torch/state/optimizers.hpp"

namespace looptap::state {

/// Any thread may make and call optimizers meanwhile.
class ResumedOptimizers : public std::enable_shared_from_this<ResumedOptimizers> {
 public:
  ResumedOptimizers(std::filesystem::path file, NameOf name_of, Warn warn)
      : file_(std::move(file)), name_of_(std::move(name_of)), warn_(std::move(warn)) {}

  /// Checks the file's `section` against the optimizers that exist, and plans to restore them.
  void plan(Restoration& restoration, const c10::IValue& section,
            std::span<const WatchedOptimizer> watched);
  /// The program has watched more tensors.
  void rename(NameOf name_of);
  /// Throws Error if an optimizer has turned out not to fit.
  void check() const;
  /// Call it as a step begins, other than the first.
  void settle();
  bool is_done() const;
  /// Puts those that have not been restored in full into a checkpoint's section, as they came.
  void pass_on(Dict& section) const;

 private:
  using Life = OptimizerLife;
  struct Entry {
    std::string name;
    c10::IValue saved;
    std::shared_ptr<Life> owner{};
    GroupsRestored restored{};
    bool has_had_owner = false;

    bool is_lost() const { return entry_of(saved, "param_groups").isNone(); }
    /// Files of release 0.2 and before have no numbers.
    std::optional<std::int64_t> number() const {
      return entry_of(saved, "number").toOptional<std::int64_t>();
    }
  };

  /// How likely it is that `life` is the optimizer of `entry`; 0 if it is not.
  int likeness(const Entry& entry, const Life& life) const;
  void find_owners(std::span<const std::shared_ptr<Life>> lives);
  void bind(Entry& entry);
  void bind_now_and_later();
  void wait_for_use(Life& life);
  void before_use(Entry& entry, torch::optim::Optimizer& optimizer, Life::Use use);
  void catch_up(Entry& entry, torch::optim::Optimizer& optimizer);

  const std::filesystem::path file_;
  mutable std::recursive_mutex mutex_;
  NameOf name_of_;
  Warn warn_;
  std::list<Entry> entries_;
  std::shared_ptr<Life::Notice> notice_;
  std::string error_;
};

}  // namespace looptap::state
