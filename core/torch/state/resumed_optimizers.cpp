#include "torch/state/resumed_optimizers.hpp"

#include <set>

#include "torch/optimizers/kinds.hpp"

namespace looptap::state {

int ResumedOptimizers::likeness(const Entry& entry, const Life& life) const {
  if (entry_of(entry.saved, "type") != c10::IValue(life.type)) return 0;
  std::multiset<std::string> saved;
  std::multiset<std::string> ours;
  c10::IValue names = entry_of(entry.saved, "first_group");
  if (names.isNone())
    names = entry_of(entry_of(entry.saved, "param_groups").toListRef().at(0), "param_names");
  for (const c10::IValue& name : names.toListRef()) saved.insert(name.toStringRef());
  for (const auto& [unnamed, parameter] : living(life.first_group))
    ours.insert(name_of_(parameter));
  // A resumed program may skip earlier stages, and so give the optimizer another number. But then
  // it is the first of its kind, and any after it is new.
  const bool has_number = entry.number() == life.number;
  if (saved != ours || (entry.has_had_owner && !has_number)) return 0;
  const bool has_rate = entry_of(entry.saved, "first_lr") == c10::IValue(life.first_rate);
  return 1 + (has_rate ? 2 : 0) + (has_number ? 1 : 0);
}

void ResumedOptimizers::find_owners(std::span<const std::shared_ptr<Life>> lives) {
  constexpr int best = 4;
  std::set<const Life*> taken;
  for (const Entry& entry : entries_) taken.insert(entry.owner.get());
  for (int wanted = best; wanted > 0; --wanted) {
    for (Entry& entry : entries_) {
      if (entry.owner && entry.owner->number == entry.number()) continue;
      const auto found = std::ranges::find_if(lives, [&](const auto& life) {
        return !taken.contains(life.get()) && likeness(entry, *life) == wanted;
      });
      if (found == lives.end()) continue;
      taken.insert(found->get());
      entry = {entry.name, entry.saved, *found, {}, true};
    }
  }
}

void ResumedOptimizers::plan(Restoration& restoration, const c10::IValue& section,
                             std::span<const WatchedOptimizer> watched) {
  for (const auto& each : section.toGenericDict())
    entries_.push_back({each.key().toStringRef(), each.value()});
  const std::vector<std::shared_ptr<Life>> lives = Life::all();
  const std::int64_t newest = lives.empty() ? -1 : lives.back()->number;
  for (const auto& [name, life] : watched) {
    const auto entry = std::ranges::find(entries_, name, &Entry::name);
    if (entry == entries_.end() || life->is_destroyed()) continue;
    // The file's may be this one's successor, which the program has yet to make.
    if (entry->number() > newest && likeness(*entry, *life) == 0) continue;
    entry->owner = life;
    entry->has_had_owner = true;
  }
  find_owners(lives);
  for (const Entry& entry : entries_) {
    if (!entry.owner || entry.is_lost()) continue;
    const std::scoped_lock lock(entry.owner->mutex);
    Restoration trial;
    if (auto* optimizer = entry.owner->find())
      plan_optimizer(trial, entry.saved, *optimizer, name_of_);
    restoration.add_problems_of(trial);
  }
  restoration.plan([this] { bind_now_and_later(); });
}

void ResumedOptimizers::bind_now_and_later() {
  for (Entry& entry : entries_) bind(entry);
  notice_ = std::make_shared<Life::Notice>([weak = weak_from_this()](const auto& life) {
    const auto self = weak.lock();
    if (!self) return;
    const std::scoped_lock lock(self->mutex_);
    self->find_owners({&life, 1});
    for (Entry& entry : self->entries_) {
      if (entry.owner == life) self->bind(entry);
    }
  });
  Life::tell_of_new(notice_);
}

void ResumedOptimizers::wait_for_use(Life& life) {
  life.before_use = [self = shared_from_this(), &life](auto& optimizer, Life::Use use) {
    const std::scoped_lock lock(self->mutex_);
    for (Entry& entry : self->entries_) {
      if (entry.owner.get() == &life) return self->before_use(entry, optimizer, use);
    }
  };
}

void ResumedOptimizers::bind(Entry& entry) {
  if (!entry.owner) return;
  Life& life = *entry.owner;
  const std::scoped_lock lock(life.mutex);
  life.schedulers_to_restore.clear();
  const c10::IValue schedulers = entry_of(entry.saved, "schedulers");
  for (const auto& each : schedulers.isNone() ? make_dict() : schedulers.toGenericDict())
    life.schedulers_to_restore.emplace_back(each.key().toStringRef(), each.value());
  std::erase_if(life.schedulers, [](const auto& each) { return !each->is_watched; });
  wait_for_use(life);
  torch::optim::Optimizer* optimizer = entry.is_lost() ? nullptr : life.find();
  if (optimizer == nullptr) return;
  // The program may hold a reference to the options. A class of its own may never call LibTorch.
  entry.restored.options = restore_options(entry.saved, *optimizer);
  if (!is_libtorchs(*optimizer)) catch_up(entry, *optimizer);
}

void ResumedOptimizers::catch_up(Entry& entry, torch::optim::Optimizer& optimizer) {
  const auto& groups = std::as_const(optimizer).param_groups();
  if (groups.size() <= entry.restored.state) return;
  const c10::IValue first_group = entry_of(entry.saved, "param_groups").toListRef().front();
  if (entry.restored.state > 0 && entry.restored.state < group_count(entry.saved) &&
      entry_of(first_group, "lr").toDouble() != groups.front().options().get_lr()) {
    throw Error(
        "the learning rate changed before the optimizer's later groups were added, so the resumed "
        "run would differ from an unbroken one. Before the loop, add the groups that "
        "run.position() has passed");
  }
  Restoration restoration;
  plan_optimizer(restoration, entry.saved, optimizer, name_of_, entry.restored);
  restoration.apply(file_);
  entry.restored = {groups.size(), groups.size()};
}

void ResumedOptimizers::before_use(Entry& entry, torch::optim::Optimizer& optimizer,
                                   Life::Use use) {
  Life& life = *entry.owner;
  const bool steps = use == Life::Use::step;
  life.has_stepped = true;  // as it had before the resume, so later checkpoints hold it
  try {
    if (!entry.is_lost()) catch_up(entry, optimizer);
    if (steps && entry.is_lost()) {
      throw Error(file_.string() +
                  " lacks the state of an optimizer that the program had just moved. To resume "
                  "from the checkpoint before it, move this one away");
    }
    if (steps && entry.restored.state < group_count(entry.saved)) {
      throw Error(c10::str(file_.string(), " has an optimizer with ", group_count(entry.saved),
                           " parameter groups, and the program's had ", entry.restored.state,
                           " in its first step. Before the loop, add the groups that "
                           "run.position() has passed"));
    }
  } catch (const Error& error) {
    if (error_.empty()) error_ = error.what();  // most of an optimizer's methods may not throw
  }
  if (steps && !error_.empty()) check();
  if (steps) return void(entries_.remove_if([&](const Entry& each) { return &each == &entry; }));
  wait_for_use(life);
}

void ResumedOptimizers::rename(NameOf name_of) {
  const std::scoped_lock lock(mutex_);
  name_of_ = std::move(name_of);
}

void ResumedOptimizers::check() const {
  const std::scoped_lock lock(mutex_);
  if (!error_.empty()) throw Error(error_);
}

void ResumedOptimizers::settle() {
  const std::scoped_lock lock(mutex_);
  notice_.reset();
  entries_.remove_if([&](const Entry& entry) {
    if (!entry.has_had_owner && !entry.is_lost()) {
      warn_(c10::str(file_.filename().string(), " has the state of an optimizer of the class ",
                     entry_of(entry.saved, "type").toStringRef(),
                     ", but the program has made none like it, so that state is dropped"));
    }
    return !entry.owner || entry.owner->is_destroyed();
  });
}

bool ResumedOptimizers::is_done() const {
  const std::scoped_lock lock(mutex_);
  return entries_.empty() && error_.empty();
}

void ResumedOptimizers::pass_on(Dict& section) const {
  const std::scoped_lock lock(mutex_);
  for (const Entry& entry : entries_) {
    if (entry.owner && entry.owner->is_destroyed()) continue;
    if (!entry.is_lost() && entry.restored.state >= group_count(entry.saved)) continue;
    Dict saved = entry.saved.toGenericDict().copy();
    for (const auto& each : entry.owner ? section.copy() : make_dict()) {
      if (entry_of(each.value(), "number") == c10::IValue(entry.owner->number))
        static_cast<void>(section.erase(each.key()));
    }
    if (entry.owner && entry.number()) saved.insert_or_assign("number", entry.owner->number);
    section.insert_or_assign(entry.name, saved);
  }
}

}  // namespace looptap::state
