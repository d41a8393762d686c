#include "torch/interpose/scheduler_steps.hpp"

#include <torch/optim/schedulers/lr_scheduler.h>
#include <torch/optim/schedulers/reduce_on_plateau_scheduler.h>

#include <mutex>

#include "torch/interpose/signature.hpp"

namespace looptap::hooks {
namespace {

struct SteppedSchedulers {
  std::mutex mutex;
  std::set<const void*> all;
};

SteppedSchedulers& stepped_schedulers() {
  static auto* const instance = new SteppedSchedulers;  // a static may step one as it is destroyed
  return *instance;
}

void note_scheduler_step(const void* scheduler) {
  constexpr std::size_t most = 256;
  const std::scoped_lock lock(stepped_schedulers().mutex);
  if (stepped_schedulers().all.size() < most) stepped_schedulers().all.insert(scheduler);
}

}  // namespace

std::set<const void*> take_stepped_schedulers() {
  const std::scoped_lock lock(stepped_schedulers().mutex);
  return std::exchange(stepped_schedulers().all, {});
}

}  // namespace looptap::hooks

void torch::optim::LRScheduler::step() {
  looptap::hooks::note_scheduler_step(this);
  looptap::hooks::original<&LRScheduler::step, LRScheduler>("step")(this);
}

void torch::optim::ReduceLROnPlateauScheduler::step(float metric) {
  looptap::hooks::note_scheduler_step(this);
  looptap::hooks::original<&ReduceLROnPlateauScheduler::step, ReduceLROnPlateauScheduler>("step")(
      this, metric);
}
