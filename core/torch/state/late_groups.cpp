#include "torch/state/late_groups.hpp"

#include <torch/optim/optimizer.h>

namespace looptap::state {

void LateGroups::keep(const std::string& name, const c10::IValue& saved, std::size_t restored,
                      const std::filesystem::path& file) {
  if (restored < group_count(saved))
    waiting_.insert_or_assign(name, Waiting{saved, restored, file});
}

void LateGroups::catch_up(const std::string& name, torch::optim::Optimizer& optimizer,
                          const NameOf& name_of) {
  const auto found = waiting_.find(name);
  const std::size_t groups = optimizer.param_groups().size();
  if (found == waiting_.end() || groups <= found->second.restored) return;
  Waiting& waiting = found->second;
  const c10::IValue first_group = entry_of(waiting.saved, "param_groups").toListRef().front();
  if (waiting.restored > 0 && entry_of(first_group, "lr").toDouble() !=
                                  optimizer.param_groups().front().options().get_lr()) {
    warn_(
        "the learning rate changed before the optimizer's later groups were restored, so they "
        "missed that change. Add them before the loop, and then call looptap::watch(run, "
        "optimizer); again");
  }
  Restoration restoration;
  plan_optimizer(restoration, waiting.saved, optimizer, name_of, waiting.restored);
  restoration.apply(waiting.file);
  waiting.restored = groups;
  if (groups >= group_count(waiting.saved)) waiting_.erase(found);
}

void LateGroups::require_all_once_stepped() const {
  if (waiting_.empty() || !has_stepped_) return;
  const Waiting& first = waiting_.begin()->second;
  throw Error(c10::str(
      first.file.string(), " has an optimizer with ", group_count(first.saved),
      " parameter groups, and the program's had ", first.restored,
      " in its first step. Before the loop, add the groups that the resumed step had, and then "
      "call looptap::watch(run, optimizer) again"));
}

void LateGroups::pass_on(Dict& optimizers, bool only_absent) const {
  for (const auto& [name, waiting] : waiting_) {
    if (!only_absent || !optimizers.contains(name))
      optimizers.insert_or_assign(name, waiting.saved);
  }
}

}  // namespace looptap::state
