#include "runtime/api/session.hpp"

#include <fmt/format.h>

#include <looptap/plugin/files/atomic_file.hpp>
#include <looptap/plugin/files/names.hpp>
#include <utility>

#include "config/yaml_writer.hpp"
#include "runtime/api/process_hooks.hpp"
#include "runtime/control/control.hpp"

namespace looptap::runtime {
namespace {

/// The events of the public API and the host table that belong to no step.
constexpr std::array run_wide_events{"init", "before_loop", "description", "checkpoint_request",
                                     "artifact"};

void save_resolved_config(const registry::Plan& plan, const looptap_run_info& run) {
  const std::filesystem::path path = std::filesystem::path(run.folder) / "resolved_config.yaml";
  try {
    write_atomically(numbered_name(path, first_free_number(path)), config::to_yaml(plan.resolved));
  } catch (const std::system_error& error) {
    throw ConfigError(fmt::format("{}: {}; choose another 'output_dir'",
                                  plan.resolved.find("output_dir")->origin.str(), error.what()));
  }
}

}  // namespace

Session::SharedParts::SharedParts(const registry::Plan& plan, const Cluster& cluster)
    : identity(plan, clock, cluster), log(plan.log_level, identity.info().rank) {}

Session::Session(const registry::Plan& plan, const Cluster& cluster)
    : parts_(std::make_shared<SharedParts>(plan, cluster)),
      windows_(std::make_shared<Windows>(recorder(), parts_->clock, bus())),
      loop_(parts_->position,
            {bus(), recorder(), *windows_, parts_->tensors, metrics(), parts_->journal}, stop(),
            parts_->clock, [this] { identity().note_seed(); }),
      markers_(recorder()),
      stores_(bus(), parts_->held_files, parts_->pending_uploads),
      plugins_(plugin_starter(), bus(), parts_->tensors, *windows_, parts_->position,
               identity().info().rank, plan.close_timeout),
      settings_{plan.is_idle(), plan.module_spans && !plan.is_idle(), plan.step_optimizer},
      close_timeout_(plan.close_timeout) {
  for (const char* event : run_wide_events) bus().topic(event).is_run_wide = true;
  for (const std::string& warning : plan.warnings) log(LogLevel::warning, warning);
  if (plan.enable_determinism) determinism_ = bridge::program_libtorch()->enable_determinism();
  identity().apply_seed();

  const bool has_folder = plan.has_files && !plan.is_idle();
  if (!has_folder) {
    parts_->journal.switch_off();
    run_log().keep_in(std::nullopt);
  }
  parts_->state.set_loop(&loop_);
  try {
    start_plugins(plan);
    if (has_folder) open_folder(plan);
  } catch (...) {
    parts_->state.set_loop(nullptr);
    throw;
  }

  recorder().set_sink(windows_);
  plugins_.launch();
  if (has_folder) stores_.launch();
  if (has_folder) {
    control_ = std::make_unique<Control>(identity().info(), plan, loop_, plugins_, parts_->journal,
                                         recorder(), run_log());
  }
  watch_process(*this);
  windows_->cross(Edge::next_step, loop_.position());
  bus().stop_holding();
  try {
    bus().emit(bus().topic("init"));
    bus().drain();  // what the plugins emitted as they started
  } catch (...) {
    close_quietly(Outcome::unfinished);
    unwatch_process(*this);
    throw;
  }
}

Session::~Session() {
  const bool is_unwinding = std::uncaught_exceptions() > exceptions_;
  close_quietly(is_unwinding ? Outcome::unfinished : Outcome::finished);
  unwatch_process(*this);
}

PluginSet::Starter Session::plugin_starter() const {
  SharedParts& parts = *parts_;
  const HostServices services{parts_,
                              parts.identity.info(),
                              parts.log,
                              *parts.recorder,
                              parts.bus,
                              parts.metrics,
                              parts.stop,
                              parts.held_files,
                              parts.pending_uploads,
                              parts.tensors,
                              parts.state};
  return [services](const registry::Entry& entry, Listener* listener,
                    config::Diagnostics& diagnostics) {
    return start_plugin(entry, services, listener, diagnostics);
  };
}

void Session::start_plugins(const registry::Plan& plan) {
  config::Diagnostics diagnostics;
  for (const registry::Entry& entry : plan.stores) {
    if (!entry.runs_on(identity().info().rank)) continue;
    if (auto store = plugin_starter()(entry, nullptr, diagnostics)) stores_.add(std::move(store));
  }
  diagnostics.throw_if_failed();
  plugins_.change_to(plan);
}

void Session::open_folder(const registry::Plan& plan) {
  const looptap_run_info& run = identity().info();
  if (run.rank == 0) save_resolved_config(plan, run);
  run_log().keep_in(std::filesystem::path(run.folder) /
                    ("log" + identity().file_suffix() + ".txt"));
  parts_->journal.start();
}

Listener& Session::add_listener(std::string name, bool is_guard) {
  return bus().add_listener({std::move(name), is_guard, &windows_->profiler_lane().action()});
}

void Session::log(LogLevel level, std::string_view message) {
  run_log().write(static_cast<std::uint32_t>(level), message);
}

void Session::between_steps(std::function<void()> action) {
  loop_.between_steps(std::move(action));
}

void Session::close(Outcome outcome) {
  if (inert_ || std::exchange(closed_, true)) return;
  parts_->state.set_loop(nullptr);
  loop_.after_step_task().run = [] {};
  loop_.close(outcome);
  settings_.module_spans = false;
  const std::string note_on_modules = parts_->tensors.close();
  recorder().set_sink(nullptr);

  plugins_.close_handlers();
  // Before the callbacks close, since one of them may read the run folder.
  parts_->journal.flush();
  if (control_) control_->close();
  plugins_.close_callbacks();
  stores_.close(close_timeout_);
  bus().mute();
  determinism_.reset();

  if (!note_on_modules.empty()) log(LogLevel::info, note_on_modules);
  report_losses();
  bus().raise_deferred();
}

void Session::close_quietly(Outcome outcome) noexcept {
  try {
    close(outcome);
  } catch (const std::exception& error) {
    log(LogLevel::error, error.what());
  } catch (...) {
    log(LogLevel::error, "a guard threw something that is no std::exception");
  }
}

void Session::report_losses() {
  std::string report;
  const auto add = [&](const std::string& line) { report += line.empty() ? "" : "\n  " + line; };
  for (const std::string& line : plugins_.reports()) add(line);
  for (const std::string& line : stores_.reports()) add(line);
  add(parts_->journal.close());
  if (const std::int64_t spans = recorder().drops(); spans > 0) {
    add(fmt::format("{} spans were dropped, since a thread may have only {} open at once", spans,
                    record::max_open_spans));
  }
  if (const std::int64_t events = bus().dropped_events(); events > 0) {
    add(fmt::format("{} events from other threads were dropped while they waited for a step to end",
                    events));
  }
  if (!report.empty()) log(LogLevel::warning, "this run's record has gaps:" + report);
}

void Session::become_inert() {
  inert_ = true;
  loop_.after_step_task().is_due = false;
  bus().mute();
  parts_->journal.switch_off();
  parts_->tensors.switch_off();
  run_log().leave_file();
  windows_->abandon();
  recorder().detach_after_fork();
}

}  // namespace looptap::runtime
