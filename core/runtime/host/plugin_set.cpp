#include "runtime/host/plugin_set.hpp"

#include <algorithm>

#include "config/yaml_writer.hpp"
#include "runtime/host/host_functions.hpp"

namespace looptap::runtime {
namespace {

using registry::Entry;
using registry::Instance;

std::string settings_of(const Entry* schedule) {
  return schedule != nullptr ? schedule->label + config::to_flow_yaml(schedule->values) : "";
}

bool has_schedule(const Lane* lane, const Entry* schedule) {
  const Instance* current = lane != nullptr ? lane->schedule() : nullptr;
  return settings_of(current != nullptr ? &current->entry() : nullptr) == settings_of(schedule);
}

}  // namespace

std::vector<const Entry*> Roster::entries_for_this_rank(const registry::Plan& plan) const {
  std::vector<const Entry*> all;
  for (const auto* entries : {&plan.handlers, &plan.callbacks, &plan.sources}) {
    for (const Entry& entry : *entries) {
      if (entry.runs_on(hub_->identity.info().rank)) all.push_back(&entry);
    }
  }
  return all;
}

std::shared_ptr<Instance> Roster::start_plugin(const Entry& entry, Listener* listener,
                                               config::Diagnostics& diagnostics) {
  std::shared_ptr<Instance> instance = Instance::create(entry, diagnostics);
  if (!instance) return nullptr;
  PluginContext& context = connect(*instance, hub_);
  context.listener = listener;
  const auto failure = instance->call(instance->functions().start);
  context.listener = nullptr;
  if (failure) instance->report(*failure, diagnostics);
  return failure ? nullptr : instance;
}

std::shared_ptr<Instance> Roster::start_schedule(const Entry* entry,
                                                 config::Diagnostics& diagnostics) {
  std::shared_ptr<Instance> instance =
      entry != nullptr ? start_plugin(*entry, nullptr, diagnostics) : nullptr;
  if (instance) on_loop_thread_.push_back(instance);
  return instance;
}

Roster::Member* Roster::add(std::list<Member>& members, const Entry& entry,
                            config::Diagnostics& diagnostics) {
  const registry::Plugin& plugin = *entry.plugin;
  Member member;
  if (plugin.kind == registry::Kind::callback) {
    member.listener = &hub_->bus.add_listener({.name = entry.label,
                                               .is_guard = plugin.is_guard(),
                                               .action = &windows_.profiler_lane().action(),
                                               .is_paused = true});
  }
  member.instance = start_plugin(entry, member.listener, diagnostics);
  if (!member.instance) return nullptr;
  if (plugin.kind == registry::Kind::trace_handler || plugin.is_trace_source()) {
    member.worker = std::make_shared<HandlerWorker>(member.instance, close_timeout_ / 2);
    if (is_launched_) member.worker->start();
    const std::scoped_lock lock(workers_mutex_);
    workers_.push_back(member.worker);
  } else {
    on_loop_thread_.push_back(member.instance);
  }
  return &members.emplace_back(std::move(member));
}

void Roster::start(const registry::Plan& plan) {
  windows_.add_lane();
  config::Diagnostics diagnostics;
  for (const Entry& entry : plan.stores) {
    if (!entry.runs_on(hub_->identity.info().rank)) continue;
    if (auto instance = start_plugin(entry, nullptr, diagnostics))
      stores_.push_back(std::make_shared<StoreWorker>(std::move(instance)));
  }
  diagnostics.throw_if_failed();
  hub_->stores.connect(hub_->bus, stores_);
  change_to(plan);
}

void Roster::launch() {
  is_launched_ = true;
  for (const auto& worker : workers_) worker->start();
  for (const auto& store : stores_) store->start();
}

Roster::Wish Roster::prepare(const Entry& entry, config::Diagnostics& diagnostics) {
  const auto known = std::ranges::find(
      members_, entry.key, [](const Member& each) { return each.instance->entry().key; });
  Member* member = known != members_.end() ? &*known : add(members_, entry, diagnostics);
  if (is_launched_ && member != nullptr && known == members_.end() && member->listener != nullptr) {
    member->listener->awaits_init = true;
  }
  const bool is_same =
      has_schedule(member != nullptr ? member->own_lane : nullptr, entry.schedule.get());
  return {&entry, member, is_same ? nullptr : start_schedule(entry.schedule.get(), diagnostics)};
}

void Roster::change_to(const registry::Plan& plan) {
  config::Diagnostics diagnostics;
  Lane& profiler = windows_.profiler_lane();
  const Entry* wanted = plan.schedule ? &*plan.schedule : nullptr;
  const bool is_rescheduled = !has_schedule(&profiler, wanted);
  const std::shared_ptr<Instance> schedule =
      is_rescheduled ? start_schedule(wanted, diagnostics) : nullptr;
  std::vector<Wish> wishes;
  for (const Entry* entry : entries_for_this_rank(plan))
    wishes.push_back(prepare(*entry, diagnostics));
  diagnostics.throw_if_failed();
  if (is_launched_) hub_->tensors.check_patterns();

  if (is_rescheduled) {
    windows_.interrupt(profiler, hub_->position);
    profiler.follow(schedule, hub_->position.batch);
  }
  for (Member& member : members_) {
    if (std::ranges::count(wishes, &member, &Wish::member) == 0) move(member, nullptr);
  }
  for (const Wish& wish : wishes) grant(wish);
  hub_->tensors.follow_schedules(false);
  if (!is_launched_) return;
  windows_.carry_on(hub_->position);
  hub_->bus.deliver_missed_init();
}

void Roster::grant(const Wish& wish) {
  Member& member = *wish.member;
  if (wish.new_schedule) {
    if (member.own_lane == nullptr) member.own_lane = &windows_.add_lane();
    windows_.interrupt(*member.own_lane, hub_->position);
    member.own_lane->follow(wish.new_schedule, hub_->position.batch);
  }
  const bool has_own = wish.entry->schedule != nullptr;
  move(member, has_own ? member.own_lane : &windows_.profiler_lane(), has_own);
}

void Roster::move(Member& member, Lane* lane, bool is_own) {
  if (member.lane == lane) return;
  const bool is_source = member.instance->entry().plugin->is_trace_source();
  if (member.worker) {
    // A handler gets whole windows, so it comes and goes at their edges.
    for (Lane* affected : {member.lane, lane}) {
      if (affected != nullptr) windows_.interrupt(*affected, hub_->position);
    }
    if (member.lane != nullptr) member.lane->remove(member.worker->queue());
    if (lane != nullptr) lane->add(member.worker->queue(), is_source);
    if (lane != nullptr && is_source) context_of(&member.instance->host()).lane = lane;
    windows_.list_queues();
  }
  member.lane = lane;
  if (member.listener == nullptr) return;
  member.listener->is_paused = lane == nullptr;
  member.listener->only_when_scheduled = is_own || is_source;
  if (lane != nullptr) member.listener->action = &lane->action();
}

Roster::Capture Roster::capture(const registry::Plan& plan, std::int64_t first_step,
                                std::int64_t steps) {
  config::Diagnostics diagnostics;
  std::vector<Member*> members;
  for (const Entry* entry : entries_for_this_rank(plan))
    members.push_back(add(capturers_, *entry, diagnostics));
  std::erase(members, nullptr);
  Capture capture{&windows_.add_lane(), {}};
  for (Member* member : members) {
    move(*member, capture.lane);
    capture.workers.push_back(member->worker);
  }
  if (diagnostics.failed()) end(capture);
  diagnostics.throw_if_failed();
  // Two of one source, such as LibTorch's profiler, may not be able to run at once.
  for (Member& other : members_) {
    const auto is_same = [&](const Entry& entry) {
      return entry.plugin == other.instance->entry().plugin;
    };
    if (other.lane == nullptr || std::ranges::none_of(plan.sources, is_same)) continue;
    windows_.interrupt(*other.lane, hub_->position);
    other.listener->is_paused = true;
    capture.silenced.push_back(other.listener);
  }
  capture.lane->record_once(first_step, steps);
  windows_.carry_on(hub_->position);
  return capture;
}

void Roster::end(const Capture& capture) {
  for (Member& member : capturers_) {
    if (member.lane != capture.lane) continue;
    move(member, nullptr);
    member.worker->queue()->finish();
  }
  for (Listener* listener : capture.silenced) listener->is_paused = false;
  windows_.retire(*capture.lane);
}

void Roster::close_handlers() {
  const auto until = deadline();
  for (const auto& worker : workers_) worker->queue()->finish();
  for (const auto& worker : workers_) worker->join(until);
  hub_->bus.drain();  // the files that they announced last
}

void Roster::close_callbacks() {
  for (const auto& instance : on_loop_thread_) {
    const auto failure = instance->call(instance->functions().close);
    if (!failure) continue;
    const std::string message = instance->entry().title() + " failed to close: " + failure->message;
    if (instance->entry().plugin->is_guard()) {
      hub_->bus.deferring([&] { throw Error(message); });
    } else {
      hub_->log->write(LOOPTAP_LOG_ERROR, message);
    }
  }
  hub_->bus.drain();
}

void Roster::close_stores() {
  const auto until = deadline();
  for (const auto& store : stores_) store->finish();
  for (const auto& store : stores_) store->join(until);
}

std::vector<std::string> Roster::reports() const {
  std::vector<std::string> lines;
  for (const Lane* lane : windows_.lanes()) lines.push_back(lane->failure());
  for (const auto& worker : workers_) lines.push_back(worker->report());
  for (const Listener& listener : hub_->bus.listeners()) lines.push_back(listener.failure);
  for (const auto& store : stores_) lines.push_back(store->report());
  return lines;
}

Roster::Costs Roster::costs() const {
  Costs costs{{hub_->recorder->drops(), 0}};
  const std::scoped_lock lock(workers_mutex_);
  for (const auto& worker : workers_) {
    const Losses lost = worker->queue()->losses();
    costs.losses.records += lost.records;
    costs.losses.windows += lost.windows;
    costs.handler_cpu_seconds += worker->cpu_seconds();
  }
  return costs;
}

}  // namespace looptap::runtime
