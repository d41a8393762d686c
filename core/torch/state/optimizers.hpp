// The optimizers in a checkpoint: those that the program watches, and all others that train what it
// watches.
#pragma once

#include "torch/state/optimizer_state.hpp"
#include "torch/watch/watch_list.hpp"

namespace looptap::state {

struct SavedOptimizers {
  Dict section = make_dict();
  // Why a resume would differ, or "". The second holds unless the program saves that state itself.
  std::string obstacle;
  std::string unknown_state;
};

/// `run` is what OptimizerLife::running_step is during the run's steps.
SavedOptimizers save_optimizers(std::span<const WatchedOptimizer> watched, const NameOf& name_of,
                                const void* run);

}  // namespace looptap::state
