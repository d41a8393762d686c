#include "runtime/session.hpp"

#include <fmt/format.h>

#include <utility>

#include "config/yaml_writer.hpp"
#include "formats/atomic_file.hpp"
#include "runtime/host_functions.hpp"
#include "runtime/process_hooks.hpp"

namespace looptap::runtime {
namespace {

using registry::Entry;
using registry::Instance;

void save_resolved_config(const registry::Plan& plan, const looptap_run_info& run) {
  const std::filesystem::path path = std::filesystem::path(run.folder) / "resolved_config.yaml";
  try {
    formats::write_atomically(formats::numbered_name(path, formats::first_free_number(path)),
                              config::to_yaml(plan.resolved));
  } catch (const std::system_error& error) {
    throw ConfigError(fmt::format("{}: {}; choose another 'output_dir'",
                                  plan.resolved.find("output_dir")->origin.str(), error.what()));
  }
}

}  // namespace

Session::Session(const registry::Plan& plan)
    : hub_(std::make_shared<Hub>(plan)),
      windows_(std::make_shared<Windows>(*hub_->recorder, hub_->clock, hub_->bus)),
      loop_(*hub_, *windows_),
      markers_(*hub_->recorder),
      close_timeout_(plan.close_timeout) {
  for (const std::string& warning : plan.warnings) hub_->log->write(LOOPTAP_LOG_WARNING, warning);
  if (plan.enable_determinism) determinism_ = link::program_libtorch()->enable_determinism();
  hub_->identity.apply_seed();
  hub_->loop = &loop_;
  const looptap_run_info& run = hub_->identity.info();
  const bool has_folder = plan.has_files && !plan.is_idle();
  const std::filesystem::path folder = run.folder;
  const std::string suffix = hub_->identity.file_suffix();
  if (has_folder)
    hub_->journal = std::make_unique<Journal>(folder, suffix, hub_->clock, *hub_->log);
  start_plugins(plan);
  if (has_folder && run.rank == 0) save_resolved_config(plan, run);
  hub_->log->keep_in(has_folder ? std::optional(folder / ("log" + suffix + ".txt")) : std::nullopt);

  hub_->recorder->set_sink(windows_);
  for (const auto& worker : workers_) worker->start();
  watch_process(*this);
  windows_->cross(Edge::next_step, hub_->position);
  try {
    hub_->bus.emit(hub_->bus.topic("init"));
  } catch (...) {
    close_quietly(Outcome::unfinished);
    unwatch_process(*this);
    throw;
  }
}

Session::~Session() {
  close_quietly(is_unwinding() ? Outcome::unfinished : Outcome::finished);
  unwatch_process(*this);
}

void Session::start_plugins(const registry::Plan& plan) {
  config::Diagnostics diagnostics;
  Lane& profiler = windows_->add_lane(
      plan.schedule ? start_plugin(*plan.schedule, nullptr, diagnostics) : nullptr);
  // Handlers come before sources, which add records to them.
  for (const auto* entries : {&plan.handlers, &plan.callbacks, &plan.sources}) {
    for (const Entry& entry : *entries) {
      if (!entry.runs_on(hub_->identity.info().rank)) continue;
      start_plugin(entry, entry.schedule ? &lane_for(entry, diagnostics) : &profiler, diagnostics);
    }
  }
  diagnostics.throw_if_failed();
}

Lane& Session::lane_for(const Entry& entry, config::Diagnostics& diagnostics) {
  return windows_->add_lane(start_plugin(*entry.schedule, nullptr, diagnostics));
}

std::shared_ptr<Instance> Session::start_plugin(const Entry& entry, Lane* lane,
                                                config::Diagnostics& diagnostics) {
  std::shared_ptr<Instance> instance = Instance::create(entry, diagnostics);
  if (!instance) return nullptr;
  PluginContext& context = connect(*instance, hub_);
  const registry::Plugin& plugin = *entry.plugin;

  if (plugin.kind == registry::Kind::callback) {
    const bool follows_schedule = entry.schedule != nullptr || plugin.is_trace_source();
    context.listener = &hub_->bus.add_listener(
        {entry.label, plugin.is_guard(), &lane->action(), follows_schedule});
  }
  if (plugin.kind == registry::Kind::trace_handler) {
    workers_.push_back(std::make_shared<HandlerWorker>(instance, close_timeout_ / 2));
    lane->add_handler(workers_.back()->queue());
  } else if (plugin.is_trace_source()) {
    workers_.push_back(std::make_shared<HandlerWorker>(instance, close_timeout_ / 2));
    lane->add_source(workers_.back()->queue());
    context.lane = lane;
    context.handlers.assign(lane->handlers().begin(), lane->handlers().end());
  } else {
    on_loop_thread_.push_back(instance);
  }

  if (const auto failure = instance->call(instance->functions().start)) {
    instance->report(*failure, diagnostics);
  }
  context.listener = nullptr;
  return instance;
}

Listener& Session::add_listener(std::string name, bool is_guard) {
  return hub_->bus.add_listener({std::move(name), is_guard, &windows_->profiler_lane().action()});
}

void Session::close(Outcome outcome) {
  if (inert_ || std::exchange(closed_, true)) return;
  hub_->is_closing = true;
  loop_.close(outcome);
  hub_->module_spans = false;
  const std::string note_on_modules = hub_->tensors.close();
  hub_->recorder->set_sink(nullptr);

  const auto deadline = std::chrono::steady_clock::now() +
                        std::chrono::duration_cast<std::chrono::nanoseconds>(close_timeout_);
  for (const auto& worker : workers_) worker->queue()->finish();
  for (const auto& worker : workers_) worker->join(deadline);
  hub_->bus.drain();  // the files that the handlers announced last
  for (const auto& instance : on_loop_thread_) close_on_this_thread(*instance);
  hub_->bus.drain();
  hub_->bus.mute();
  determinism_.reset();

  if (!note_on_modules.empty()) hub_->log->write(LOOPTAP_LOG_INFO, note_on_modules);
  report_losses();
  hub_->bus.raise_deferred();
}

void Session::close_on_this_thread(Instance& instance) {
  const auto failure = instance.call(instance.functions().close);
  if (!failure) return;
  const std::string message = instance.entry().title() + " failed to close: " + failure->message;
  if (instance.entry().plugin->is_guard()) {
    hub_->bus.deferring([&] { throw Error(message); });
  } else {
    hub_->log->write(LOOPTAP_LOG_ERROR, message);
  }
}

void Session::close_quietly(Outcome outcome) noexcept {
  try {
    close(outcome);
  } catch (const std::exception& error) {
    hub_->log->write(LOOPTAP_LOG_ERROR, error.what());
  } catch (...) {
    hub_->log->write(LOOPTAP_LOG_ERROR, "a guard threw something that is no std::exception");
  }
}

void Session::report_losses() const {
  std::string report;
  const auto add = [&](const std::string& line) { report += line.empty() ? "" : "\n  " + line; };
  for (const Lane& lane : windows_->lanes()) add(lane.failure());
  for (const auto& worker : workers_) add(worker->report());
  for (const Listener& listener : hub_->bus.listeners()) add(listener.failure);
  if (hub_->journal) add(hub_->journal->close());
  if (const std::int64_t spans = hub_->recorder->drops(); spans > 0) {
    add(fmt::format("{} spans were dropped, since a thread may have only {} open at once", spans,
                    record::max_open_spans));
  }
  if (const std::int64_t events = hub_->bus.dropped_events(); events > 0) {
    add(fmt::format("{} events from other threads were dropped while they waited for a step to end",
                    events));
  }
  if (!report.empty())
    hub_->log->write(LOOPTAP_LOG_WARNING, "this run's record has gaps:" + report);
}

void Session::become_inert() {
  inert_ = true;
  hub_->bus.mute();
  hub_->tensors.switch_off();
  hub_->log->leave_file();
  windows_->abandon();
  hub_->recorder->detach_after_fork();
}

}  // namespace looptap::runtime
