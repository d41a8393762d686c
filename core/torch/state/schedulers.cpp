#include "torch/state/schedulers.hpp"

#include <torch/optim/schedulers/lr_scheduler.h>
#include <torch/optim/schedulers/reduce_on_plateau_scheduler.h>

#include "torch/hooks/tree/module_tree.hpp"
#include "torch/interpose/signature.hpp"

namespace looptap::state {

using torch::optim::LRScheduler;
using Plateau = torch::optim::ReduceLROnPlateauScheduler;

// LibTorch's schedulers cannot save their state, and their fields are not public. C++ lets an
// explicit instantiation name a private member, and these pass the members on to two functions.
unsigned& step_count_of(LRScheduler& scheduler);
std::tuple<int&, int&, int&, float&> members_of(Plateau& scheduler);

template <auto StepCount, auto Epoch, auto BadEpochs, auto Cooldown, auto Best>
struct SchedulerMembers {
  friend unsigned& step_count_of(LRScheduler& scheduler) { return scheduler.*StepCount; }
  friend std::tuple<int&, int&, int&, float&> members_of(Plateau& scheduler) {
    return {scheduler.*Epoch, scheduler.*BadEpochs, scheduler.*Cooldown, scheduler.*Best};
  }
};
template struct SchedulerMembers<&LRScheduler::step_count_, &Plateau::last_epoch,
                                 &Plateau::num_bad_epochs, &Plateau::cooldown_counter,
                                 &Plateau::best>;

namespace {

// The keys are those of Python's schedulers, where last_epoch counts the calls of step().
SchedulerCopy::Fields fields_of(LRScheduler& scheduler) {
  return {{"last_epoch", std::int64_t{step_count_of(scheduler)}}};
}

SchedulerCopy::Fields fields_of(Plateau& scheduler) {
  const auto [epoch, bad_epochs, cooldown, best] = members_of(scheduler);
  return {{"last_epoch", epoch},
          {"num_bad_epochs", bad_epochs},
          {"cooldown_counter", cooldown},
          {"best", double{best}}};
}

void set_fields(LRScheduler& scheduler, const c10::IValue& saved) {
  step_count_of(scheduler) = static_cast<unsigned>(entry_of(saved, "last_epoch").toInt());
}

void set_fields(Plateau& scheduler, const c10::IValue& saved) {
  const auto whole = [&](const char* key) {
    return static_cast<int>(entry_of(saved, key).toInt());
  };
  members_of(scheduler) =
      std::tuple(whole("last_epoch"), whole("num_bad_epochs"), whole("cooldown_counter"),
                 static_cast<float>(entry_of(saved, "best").toDouble()));
}

/// No pointer to a member can name a reference, so this goes by its place. It is the last member of
/// an LRScheduler, and the first of the other class.
template <class Scheduler>
std::shared_ptr<OptimizerLife> optimizer_of(const Scheduler& scheduler) {
  static_assert(sizeof(LRScheduler) == 3 * sizeof(void*));
  const auto* words = reinterpret_cast<const torch::optim::Optimizer* const*>(&scheduler);
  return OptimizerLife::of(*words[std::is_same_v<Scheduler, LRScheduler> ? 2 : 1]);
}

/// The caller holds the optimizer's lock.
template <class Scheduler>
std::shared_ptr<SchedulerCopy> copy_of(Scheduler& scheduler, OptimizerLife& optimizer) {
  constexpr std::size_t most = 64;  // a loop may make a scheduler at every step
  auto& all = optimizer.schedulers;
  const auto known = std::ranges::find_if(all, [&](auto& it) { return it->address == &scheduler; });
  if (known != all.end()) return *known;
  if (all.size() == most) all.erase(all.begin());
  return all.emplace_back(std::make_shared<SchedulerCopy>(
      SchedulerCopy{&scheduler, hooks::short_type(c10::demangle(typeid(scheduler).name())),
                    fields_of(scheduler)}));
}

template <class Scheduler>
void follow_step(Scheduler& scheduler, c10::function_ref<void()> real) {
  const std::shared_ptr<OptimizerLife> optimizer = optimizer_of(scheduler);
  const std::scoped_lock lock(optimizer->mutex);
  const std::shared_ptr<SchedulerCopy> copy = copy_of(scheduler, *optimizer);
  auto& waiting = optimizer->schedulers_to_restore;
  const auto saved =
      std::ranges::find_if(waiting, [&](auto& it) { return it.first == copy->type; });
  if (copy->to_restore.isNone() && saved != waiting.end()) {
    copy->to_restore = saved->second;
    waiting.erase(saved);
  }
  if (!copy->to_restore.isNone()) set_fields(scheduler, std::exchange(copy->to_restore, {}));
  real();
  copy->fields = fields_of(scheduler);
  ++OptimizerLife::changes;
}

}  // namespace

template <class Scheduler>
void Schedulers::add(Scheduler& scheduler, const std::string& given_name) {
  const auto optimizer = optimizer_of(scheduler);
  const std::scoped_lock lock(optimizer->mutex);
  Entry entry{given_name, copy_of(scheduler, *optimizer), optimizer};
  const auto is_taken = [&](const std::string& name) {
    return std::ranges::count(entries_, name, &Entry::name) > 0;
  };
  const bool is_new = !entry.copy->is_watched;
  std::erase_if(entries_, [&](const Entry& other) { return other.copy == entry.copy; });
  for (int n = 0; entry.name.empty(); ++n) {
    if (!is_taken(c10::str("scheduler", n))) entry.name = c10::str("scheduler", n);
  }
  std::erase_if(entries_, [&](const Entry& other) { return other.name == entry.name; });
  if (is_new) entry.copy->to_restore = entry_of(unclaimed_, entry.name);
  entry.copy->is_watched = true;
  entries_.push_back(std::move(entry));
}

template void Schedulers::add(LRScheduler&, const std::string&);
template void Schedulers::add(Plateau&, const std::string&);

void Schedulers::remove(const void* scheduler) noexcept {
  std::erase_if(entries_, [&](const Entry& each) {
    const std::scoped_lock lock(each.optimizer->mutex);
    if (each.copy->address == scheduler) std::erase(each.optimizer->schedulers, each.copy);
    return each.copy->address == scheduler;
  });
}

Dict Schedulers::save() const {
  Dict all = unclaimed_.isGenericDict() ? unclaimed_.toGenericDict().copy() : make_dict();
  for (const auto& [name, copy, optimizer] : entries_) {
    const std::scoped_lock lock(optimizer->mutex);
    all.insert_or_assign(name,
                         copy->to_restore.isNone() ? dict_of(copy->fields) : copy->to_restore);
  }
  return all;
}

void Schedulers::plan(Restoration& restoration, const c10::IValue& saved) {
  restoration.plan([this, saved] {
    for (const auto& [name, copy, optimizer] : entries_) {
      const std::scoped_lock lock(optimizer->mutex);
      copy->to_restore = entry_of(saved, name);
      const auto has_type = [type = copy->type](const auto& each) { return each.first == type; };
      if (copy->to_restore.isNone() &&
          std::ranges::none_of(optimizer->schedulers_to_restore, has_type))
        warn_("the checkpoint lacks '" + name + "', so that schedule starts again");
    }
    unclaimed_ = saved;
  });
}

}  // namespace looptap::state

void torch::optim::LRScheduler::step() {
  looptap::state::follow_step(
      *this, [&] { looptap::interpose::original<&LRScheduler::step, LRScheduler>("step")(this); });
}

void torch::optim::ReduceLROnPlateauScheduler::step(float metric) {
  using Self = ReduceLROnPlateauScheduler;
  looptap::state::follow_step(
      *this, [&] { looptap::interpose::original<&Self::step, Self>("step")(this, metric); });
}
