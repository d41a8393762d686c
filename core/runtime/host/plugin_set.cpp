#include "runtime/host/plugin_set.hpp"

#include <algorithm>

#include "config/yaml_writer.hpp"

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

std::vector<const Entry*> PluginSet::entries_for_this_rank(const registry::Plan& plan) const {
  std::vector<const Entry*> all;
  for (const auto* entries : {&plan.handlers, &plan.callbacks, &plan.sources}) {
    for (const Entry& entry : *entries) {
      if (entry.runs_on(rank_)) all.push_back(&entry);
    }
  }
  return all;
}

std::shared_ptr<Instance> PluginSet::start_schedule(const Entry* entry,
                                                    config::Diagnostics& diagnostics) {
  std::shared_ptr<Instance> instance =
      entry != nullptr ? start_plugin_(*entry, nullptr, diagnostics) : nullptr;
  if (instance) on_loop_thread_.push_back({instance, nullptr});
  return instance;
}

PluginSet::LoadedPlugin* PluginSet::add(std::list<LoadedPlugin>& plugins, const Entry& entry,
                                        config::Diagnostics& diagnostics) {
  const registry::Plugin& declared = *entry.plugin;
  LoadedPlugin plugin;
  if (declared.kind == registry::Kind::callback) {
    plugin.listener =
        &bus_.add_listener({.name = entry.label,
                            .is_guard = entry.is_guard(),
                            .action = &windows_.profiler_lane().action(),
                            .is_paused = true,
                            .takes_full_steps_only = entry.full_steps_only().value_or(false)});
  }
  plugin.instance = start_plugin_(entry, plugin.listener, diagnostics);
  if (!plugin.instance) return nullptr;
  if (declared.kind == registry::Kind::trace_handler || declared.is_trace_source()) {
    plugin.worker = std::make_shared<HandlerWorker>(plugin.instance, close_timeout_);
    if (is_launched_) plugin.worker->start();
    const std::scoped_lock lock(mutex_);
    workers_.push_back(plugin.worker);
  } else {
    on_loop_thread_.push_back({plugin.instance, plugin.listener});
  }
  return &plugins.emplace_back(std::move(plugin));
}

void PluginSet::launch() {
  is_launched_ = true;
  for (const auto& worker : workers_) worker->start();
}

PluginSet::PendingChange PluginSet::prepare(const Entry& entry, config::Diagnostics& diagnostics) {
  const auto known = std::ranges::find(
      plugins_, entry.key, [](const LoadedPlugin& each) { return each.instance->entry().key; });
  LoadedPlugin* plugin = known != plugins_.end() ? &*known : add(plugins_, entry, diagnostics);
  if (is_launched_ && plugin != nullptr && known == plugins_.end() && plugin->listener != nullptr) {
    plugin->listener->awaits_init = true;
  }
  const bool is_same =
      has_schedule(plugin != nullptr ? plugin->own_lane : nullptr, entry.schedule.get());
  return {&entry, plugin, is_same ? nullptr : start_schedule(entry.schedule.get(), diagnostics)};
}

void PluginSet::change_to(const registry::Plan& plan) {
  config::Diagnostics diagnostics;
  Lane& profiler = windows_.profiler_lane();
  const Entry* wanted = plan.schedule ? &*plan.schedule : nullptr;
  const bool is_rescheduled = !has_schedule(&profiler, wanted);
  const std::shared_ptr<Instance> schedule =
      is_rescheduled ? start_schedule(wanted, diagnostics) : nullptr;
  std::vector<PendingChange> changes;
  for (const Entry* entry : entries_for_this_rank(plan))
    changes.push_back(prepare(*entry, diagnostics));
  diagnostics.throw_if_failed();
  for (const PendingChange& change : changes) {
    const LoadedPlugin& plugin = *change.plugin;
    if (is_launched_ && plugin.lane == nullptr && plugin.listener != nullptr)
      tensors_.check_patterns(*plugin.listener);
  }

  if (is_rescheduled) {
    windows_.interrupt(profiler, position_);
    profiler.follow(schedule, position_.batch);
  }
  for (LoadedPlugin& plugin : plugins_) {
    if (std::ranges::count(changes, &plugin, &PendingChange::plugin) == 0) move(plugin, nullptr);
  }
  for (const PendingChange& change : changes) apply(change);
  tensors_.follow_schedules(false);
  list_commands();
  if (!is_launched_) return;
  windows_.ask_schedules_again(position_);
  bus_.deliver_missed_init();
}

void PluginSet::apply(const PendingChange& change) {
  LoadedPlugin& plugin = *change.plugin;
  if (change.new_schedule) {
    if (plugin.own_lane == nullptr) plugin.own_lane = &windows_.add_lane();
    windows_.interrupt(*plugin.own_lane, position_);
    plugin.own_lane->follow(change.new_schedule, position_.batch);
  }
  const bool has_own = change.entry->schedule != nullptr;
  move(plugin, has_own ? plugin.own_lane : &windows_.profiler_lane(), has_own);
}

void PluginSet::move(LoadedPlugin& plugin, Lane* lane, bool is_own) {
  if (plugin.lane == lane) return;
  const bool is_source = plugin.instance->entry().plugin->is_trace_source();
  if (plugin.worker) {
    // A handler must get whole windows, so the open ones close before it joins or leaves.
    for (Lane* affected : {plugin.lane, lane}) {
      if (affected != nullptr) windows_.interrupt(*affected, position_);
    }
    if (plugin.lane != nullptr) plugin.lane->remove(plugin.worker->queue());
    if (lane != nullptr) lane->add(plugin.worker->queue(), is_source);
    if (lane != nullptr && is_source) context_of(&plugin.instance->host()).lane = lane;
    windows_.list_queues();
  }
  plugin.lane = lane;
  if (plugin.listener == nullptr) return;
  plugin.listener->is_paused = lane == nullptr;
  const std::uint32_t flags = plugin.instance->entry().plugin->descriptor.flags;
  plugin.listener->only_when_scheduled =
      is_own || (is_source && (flags & LOOPTAP_HEARS_EVERY_STEP) == 0);
  if (lane != nullptr) plugin.listener->action = &lane->action();
}

PluginSet::Capture PluginSet::capture(const registry::Plan& plan, std::int64_t first_step,
                                      std::int64_t steps) {
  config::Diagnostics diagnostics;
  std::vector<LoadedPlugin*> plugins;
  for (const Entry* entry : entries_for_this_rank(plan))
    plugins.push_back(add(capture_plugins_, *entry, diagnostics));
  std::erase(plugins, nullptr);
  Capture capture{&windows_.add_lane(), {}};
  for (LoadedPlugin* plugin : plugins) {
    move(*plugin, capture.lane);
    capture.workers.push_back(plugin->worker);
  }
  if (diagnostics.failed()) end(capture);
  diagnostics.throw_if_failed();
  // Two instances of one source may not work at once: LibTorch has a single profiler.
  for (LoadedPlugin& other : plugins_) {
    const auto is_same = [&](const Entry& entry) {
      return entry.plugin == other.instance->entry().plugin;
    };
    if (other.lane == nullptr || std::ranges::none_of(plan.sources, is_same)) continue;
    windows_.interrupt(*other.lane, position_);
    other.listener->is_paused = true;
    capture.paused_sources.push_back(other.listener);
  }
  capture.lane->record_once(first_step, steps);
  windows_.ask_schedules_again(position_);
  return capture;
}

void PluginSet::end(const Capture& capture) {
  for (LoadedPlugin& plugin : capture_plugins_) {
    if (plugin.lane != capture.lane) continue;
    move(plugin, nullptr);
    plugin.worker->queue()->finish();
  }
  for (Listener* listener : capture.paused_sources) listener->is_paused = false;
  windows_.retire(*capture.lane);
}

void PluginSet::close_handlers() {
  {
    const std::scoped_lock lock(mutex_);
    commands_.clear();
  }
  // A trace source closes on its own thread, and must get no event while or after it does.
  for (auto* all : {&plugins_, &capture_plugins_}) {
    for (LoadedPlugin& plugin : *all) {
      if (plugin.worker && plugin.listener != nullptr) plugin.listener->is_paused = true;
    }
  }
  const auto until = base::deadline_after(close_timeout_);
  for (const auto& worker : workers_) worker->queue()->finish();
  for (const auto& worker : workers_) worker->join(until);
  bus_.drain();  // the files that they announced last
}

void PluginSet::close_callbacks(const std::function<void()>& before_each) {
  for (const auto& [instance, listener] : on_loop_thread_) {
    if (listener != nullptr) listener->is_paused = true;
    before_each();
    const auto failure = instance->call(instance->functions().close);
    if (!failure) continue;
    const std::string message = instance->entry().title() + " failed to close: " + failure->message;
    if (instance->entry().is_guard()) {
      bus_.deferring([&] { throw Error(message); });
    } else {
      bus_.log().write(LOOPTAP_LOG_ERROR, message);
    }
  }
  bus_.drain();
}

std::vector<std::string> PluginSet::reports() const {
  std::vector<std::string> lines;
  for (const Lane* lane : windows_.lanes()) lines.push_back(lane->failure());
  for (const auto& worker : workers_) lines.push_back(worker->report());
  for (const Listener& listener : bus_.listeners()) lines.push_back(listener.failure);
  return lines;
}

std::vector<std::string> PluginSet::failed_callbacks() const {
  std::vector<std::string> names;
  for (const Listener& listener : bus_.listeners()) {
    if (!listener.failure.empty()) names.push_back(listener.name);
  }
  return names;
}

void PluginSet::list_commands() {
  const std::scoped_lock lock(mutex_);
  commands_.clear();
  for (const LoadedPlugin& plugin : plugins_) {
    if (plugin.lane == nullptr) continue;
    for (const registry::Command& command : plugin.instance->entry().plugin->commands)
      commands_.emplace(command.name,
                        CommandOwner{plugin.instance, plugin.worker, plugin.listener});
  }
}

std::optional<PluginSet::CommandOwner> PluginSet::find_command(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  const auto found = commands_.find(name);
  return found != commands_.end() ? std::optional(found->second) : std::nullopt;
}

PluginSet::Costs PluginSet::costs() const {
  Costs costs;
  const std::scoped_lock lock(mutex_);
  for (const auto& worker : workers_) {
    const Losses lost = worker->losses();
    costs.losses.records += lost.records;
    costs.losses.windows += lost.windows;
    if (std::string gap = worker->report(); !gap.empty()) costs.gaps.push_back(std::move(gap));
    costs.handler_cpu_seconds += worker->cpu_seconds();
  }
  return costs;
}

}  // namespace looptap::runtime
