// Restores the parameter groups that a program adds to its optimizers only once it is running.
#pragma once

#include "torch/state/optimizer_state.hpp"

namespace looptap::state {

class LateGroups {
 public:
  explicit LateGroups(Warn warn) : warn_(std::move(warn)) {}

  void clear() { *this = LateGroups(warn_); }
  void end_step() { has_stepped_ = true; }
  bool empty() const { return waiting_.empty(); }
  /// The optimizer of this name got only the first `restored` groups of `saved`.
  void keep(const std::string& name, const c10::IValue& saved, std::size_t restored,
            const std::filesystem::path& file);

  /// Restores the groups that it has gained. Throws Error if they do not fit.
  void catch_up(const std::string& name, torch::optim::Optimizer& optimizer, const NameOf& name_of);
  /// Throws Error if the program has made a step without some of them.
  void require_all_once_stepped() const;
  /// Puts the optimizers that have not been restored in full into a checkpoint's section, as they
  /// came. With `only_absent`, just those that it lacks.
  void pass_on(Dict& optimizers, bool only_absent) const;

 private:
  struct Waiting {
    c10::IValue saved;
    std::size_t restored;
    std::filesystem::path file;
  };
  Warn warn_;
  std::map<std::string, Waiting> waiting_;
  bool has_stepped_ = false;
};

}  // namespace looptap::state
