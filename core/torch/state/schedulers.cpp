#include "torch/state/schedulers.hpp"

#include <torch/optim/schedulers/lr_scheduler.h>
#include <torch/optim/schedulers/reduce_on_plateau_scheduler.h>

#include "torch/interpose/scheduler_steps.hpp"

namespace looptap::state {

using torch::optim::LRScheduler;
using Plateau = torch::optim::ReduceLROnPlateauScheduler;

// LibTorch's schedulers cannot save their state, and their fields are not public. C++ lets an
// explicit instantiation name a private member, and these pass the members on to two functions.
unsigned& step_count_of(LRScheduler& scheduler);
std::tuple<int&, int&, int&, float&> fields_of(Plateau& scheduler);

template <auto StepCount, auto Epoch, auto BadEpochs, auto Cooldown, auto Best>
struct SchedulerFields {
  friend unsigned& step_count_of(LRScheduler& scheduler) { return scheduler.*StepCount; }
  friend std::tuple<int&, int&, int&, float&> fields_of(Plateau& scheduler) {
    return {scheduler.*Epoch, scheduler.*BadEpochs, scheduler.*Cooldown, scheduler.*Best};
  }
};
template struct SchedulerFields<&LRScheduler::step_count_, &Plateau::last_epoch,
                                &Plateau::num_bad_epochs, &Plateau::cooldown_counter,
                                &Plateau::best>;

Schedulers::Schedulers(Warn warn) : warn_(std::move(warn)) {
  hooks::take_stepped_schedulers();  // those of earlier runs
}

// The keys are those of Python's schedulers, where last_epoch counts the calls of step().
void Schedulers::add(LRScheduler& scheduler, const std::string& name) {
  unsigned& count = step_count_of(scheduler);
  add({name, &scheduler,
       [&count] { return std::map<std::string, c10::IValue>{{"last_epoch", std::int64_t{count}}}; },
       [&count](const c10::IValue& saved) {
         count = static_cast<unsigned>(entry_of(saved, "last_epoch").toInt());
       }});
}

void Schedulers::add(Plateau& scheduler, const std::string& name) {
  const auto fields = [&scheduler] {
    const auto [epoch, bad_epochs, cooldown, best] = fields_of(scheduler);
    return std::map<std::string, c10::IValue>{{"last_epoch", epoch},
                                              {"num_bad_epochs", bad_epochs},
                                              {"cooldown_counter", cooldown},
                                              {"best", double{best}}};
  };
  const auto restore = [&scheduler](const c10::IValue& saved) {
    const auto whole = [&](const char* key) {
      return static_cast<int>(entry_of(saved, key).toInt());
    };
    fields_of(scheduler) =
        std::tuple(whole("last_epoch"), whole("num_bad_epochs"), whole("cooldown_counter"),
                   static_cast<float>(entry_of(saved, "best").toDouble()));
  };
  add({name, &scheduler, fields, restore});
}

void Schedulers::add(Entry entry) {
  const auto is_taken = [&](const std::string& name) {
    return std::ranges::count(entries_, name, &Entry::name) > 0;
  };
  const bool is_new = std::ranges::count(entries_, entry.address, &Entry::address) == 0;
  remove(entry.address);
  for (int n = 0; entry.name.empty(); ++n) {
    if (!is_taken(c10::str("scheduler", n))) entry.name = c10::str("scheduler", n);
  }
  std::erase_if(entries_, [&](const Entry& other) { return other.name == entry.name; });
  if (const c10::IValue saved = entry_of(unclaimed_, entry.name); is_new && !saved.isNone())
    entry.restore(saved);
  ever_watched_.insert(entry.address);
  entries_.push_back(std::move(entry));
  steps_at_start_ = total_steps();
  epoch_when_saved_.reset();
}

void Schedulers::remove(const void* scheduler) noexcept {
  std::erase_if(entries_, [&](const Entry& each) { return each.address == scheduler; });
  epoch_when_saved_.reset();
}

Dict Schedulers::save() const {
  Dict all = unclaimed_.isGenericDict() ? unclaimed_.toGenericDict().copy() : make_dict();
  for (const Entry& entry : entries_) {
    Dict fields = make_dict();
    for (const auto& [name, value] : entry.fields()) fields.insert(name, value);
    all.insert_or_assign(entry.name, fields);
  }
  return all;
}

void Schedulers::check_saved(const Position& position, bool has_optimizer) {
  if (!std::ranges::includes(ever_watched_, hooks::take_stepped_schedulers())) {
    warn_once(
        "the program steps a learning-rate scheduler that checkpoints do not hold, so a resumed "
        "run "
        "will start its schedule again. Before the loop, add: looptap::watch(run, scheduler);");
  } else if (!entries_.empty() && !has_optimizer) {
    warn_once(
        "checkpoints hold a scheduler but not its optimizer, which has the learning rate. Before "
        "the "
        "loop, add: looptap::watch(run, optimizer);");
  }
  steps_when_saved_ = total_steps();
  epoch_when_saved_ = position.epoch;
}

void Schedulers::plan(Restoration& restoration, const c10::IValue& saved) {
  restoration.plan([this, saved] {
    for (const Entry& entry : entries_) {
      if (const c10::IValue own = entry_of(saved, entry.name); !own.isNone()) {
        entry.restore(own);
      } else {
        warn_("the checkpoint lacks '" + entry.name + "', so that schedule starts again");
      }
    }
    unclaimed_ = saved;
    steps_at_start_ = total_steps();
    epoch_when_saved_.reset();
  });
}

void Schedulers::begin_step(const Position& position) {
  if (!leads_each_step_) leads_each_step_ = total_steps() != steps_at_start_;
  // If an epoch has ended since, a resumed run will also come to that end, and step it there.
  if (std::exchange(epoch_when_saved_, std::nullopt) != position.epoch || *leads_each_step_) return;
  if (total_steps() == steps_when_saved_) return;
  warn_once(
      "a scheduler stepped just after a checkpoint was saved, and a run that resumes from it would "
      "miss that. Call scheduler.step() inside the scope of run.step() or run.epoch()");
}

std::int64_t Schedulers::total_steps() const {
  std::int64_t total = 0;
  for (const Entry& entry : entries_) total += entry.fields().at("last_epoch").toInt();
  return total;
}

void Schedulers::warn_once(const std::string& message) {
  if (!std::exchange(has_warned_, true)) warn_(message);
}

}  // namespace looptap::state
