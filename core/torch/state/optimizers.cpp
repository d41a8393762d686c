#include "torch/state/optimizers.hpp"

#include <set>

#include "torch/optimizers/kinds.hpp"

namespace looptap::state {
namespace {

/// The schedulers that are not watched, by their classes. Nothing else tells them apart.
Dict schedulers_of(const OptimizerLife& life, SavedOptimizers& saved) {
  Dict all = dict_of(life.schedulers_to_restore);
  for (const auto& scheduler : life.schedulers) {
    if (scheduler->is_watched) continue;
    if (all.insert(scheduler->type, dict_of(scheduler->fields)).second) continue;
    saved.obstacle = "an optimizer has several schedulers of the class " + scheduler->type +
                     ". Before the loop, add for each: looptap::watch(run, scheduler);";
  }
  return all;
}

void add_optimizer(SavedOptimizers& saved, const std::string& name, OptimizerLife& life,
                   const NameOf& name_of) {
  torch::optim::Optimizer* optimizer = life.find();
  if (optimizer == nullptr && !life.has_stepped) return;  // a new one is just as good
  Dict dict = optimizer != nullptr ? optimizer_dict(*optimizer, name_of) : make_dict();
  // Without "param_groups", it has moved out of sight. It is missed only if it steps again.
  dict.insert_or_assign("type", optimizer != nullptr ? entry_of(dict, "type") : life.type);
  dict.insert("number", life.number);
  dict.insert("first_lr", life.first_rate);
  std::vector<std::string> first_group;
  for (const auto& [unnamed, parameter] : living(life.first_group))
    first_group.push_back(name_of(parameter));
  dict.insert("first_group", first_group);
  dict.insert("schedulers", schedulers_of(life, saved));
  saved.section.insert(name, dict);
}

bool is_named(const OptimizerLife& life, const NameOf& name_of, bool wanted) {
  return std::ranges::any_of(living(life.first_group), [&](const IndexedTensor& each) {
    return each.tensor.requires_grad() && name_of(each.tensor).empty() != wanted;
  });
}

}  // namespace

SavedOptimizers save_optimizers(std::span<const WatchedOptimizer> watched, const NameOf& name_of,
                                const void* run) {
  SavedOptimizers saved;
  std::set<const OptimizerLife*> added;
  for (const auto& [name, life] : watched) {
    const std::scoped_lock lock(life->mutex);
    if (!life->is_destroyed()) add_optimizer(saved, name, *life, name_of);
    added.insert(life.get());
  }
  for (const auto& life : OptimizerLife::all()) {
    const std::scoped_lock lock(life->mutex);
    if (!life->has_stepped) continue;
    const bool trains_watched = is_named(*life, name_of, true);
    if (!trains_watched && life->stepped_in != run) continue;  // it is another run's
    if (is_named(*life, name_of, false)) {
      saved.unknown_state =
          "an optimizer updates parameters that checkpoints do not hold. Before the loop, add for "
          "their model: looptap::watch(run, *model);";
    }
    if (life->has_own_state) {
      saved.unknown_state =
          "checkpoints cannot hold the state of an optimizer of the program's own class. Give that "
          "state to looptap::watch_state";
    }
    const torch::optim::Optimizer* optimizer = life->find();
    if (added.contains(life.get()) || !trains_watched ||
        !(optimizer != nullptr ? can_save(*optimizer) : life->is_tracked()))
      continue;
    std::string name = c10::str("optimizer", life->number);
    while (saved.section.contains(name)) name += "_";
    add_optimizer(saved, name, *life, name_of);
  }
  return saved;
}

}  // namespace looptap::state
