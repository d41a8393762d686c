#include "runtime/api/session.hpp"

#include <fmt/format.h>

#include <looptap/plugin/files/atomic_file.hpp>
#include <looptap/plugin/files/names.hpp>
#include <utility>

#include "base/failure_text.hpp"
#include "config/document.hpp"
#include "config/yaml_writer.hpp"
#include "runtime/api/process_hooks.hpp"
#include "runtime/control/control.hpp"
#include "runtime/ranks/launch.hpp"

namespace looptap::runtime {
namespace {

/// The events of the public API and the host table that belong to no step.
constexpr std::array run_wide_events{"init",     "before_loop", "description", "checkpoint_request",
                                     "artifact", "max_duration"};

/// Removes `path`, and those of later attempts that are numbered after it.
void remove_numbered(const std::filesystem::path& path) {
  for (int n = first_free_number(path); n-- > 0;) std::filesystem::remove(numbered_name(path, n));
}

bool has_callback(const registry::Plan& plan, std::string_view name) {
  return std::ranges::any_of(
      plan.callbacks, [&](const registry::Entry& each) { return each.plugin->name == name; });
}

}  // namespace

Session::SharedParts::SharedParts(const registry::Plan& plan, const Cluster& cluster)
    : identity(plan, clock, cluster),
      log(plan.log_level, identity.info().rank),
      thread_clock(clock, plan.is_idle() || !plan.infers) {}

Session::Session(const registry::Plan& plan, const Cluster& cluster)
    : parts_(std::make_shared<SharedParts>(plan, cluster)),
      windows_(std::make_shared<Windows>(recorder(), parts_->clock, bus(), parts_->device)),
      loop_(parts_->position,
            {bus(), recorder(), *windows_, parts_->tensors, metrics(), parts_->journal,
             time_split(), parts_->step_requests},
            stop(), exit_gate_, parts_->clock, plan.watch_budget,
            [this] { identity().note_seed(); }),
      markers_(recorder(), run_log()),
      stores_(bus(), parts_->held_files, parts_->pending_uploads),
      plugins_(plugin_starter(), bus(), parts_->tensors, *windows_, parts_->position,
               identity().info().rank, plan.close_timeout),
      settings_{plan.is_idle(),
                plan.module_spans && !plan.is_idle(),
                plan.device_time && !plan.is_idle(),
                plan.infers && !plan.is_idle(),
                plan.step_optimizer,
                record::use_cycle_counter,
                has_callback(plan, "checkpoint")},
      close_timeout_(plan.close_timeout) {
  for (const char* event : run_wide_events) bus().topic(event).is_run_wide = true;
  if (has_callback(plan, "report")) run_log().keep_details_to_file();
  for (const std::string& warning : plan.warnings) log(LogLevel::warning, warning);
  if (plan.enable_determinism) determinism_ = bridge::program_libtorch()->enable_determinism();
  identity().apply_seed();

  try {
    start(plan);
  } catch (const std::exception& error) {
    undo_start();
    if (identity().place().has_job_begun && !plan.has_guard()) throw LateFailure(error.what());
    throw;
  }
  watch_process(*this);
  windows_->cross(Edge::next_step, loop_.position());
  bus().stop_holding();
  try {
    bus().emit(bus().topic("init"));
    bus().drain();  // what the plugins emitted as they started
  } catch (...) {
    close_quietly(Outcome::unfinished, true);
    unwatch_process(*this);
    throw;
  }
}

void Session::start(const registry::Plan& plan) {
  const bool has_folder = plan.has_files && !plan.is_idle();
  if (!has_folder) {
    parts_->journal.switch_off();
    run_log().keep_in(std::nullopt);
  }
  if (has_folder)
    folder_lock_ = std::make_unique<FolderLock>(identity().info().folder, identity().info().rank);
  if (has_folder && is_restart() && !plan.run_name && identity().info().world_size == 1) {
    log(LogLevel::warning,
        "the launcher has restarted this job, but it starts anew in a new folder; set 'run_name' "
        "for a restart to carry on");
  }
  parts_->state.set_loop(&loop_);
  if (!plan.is_idle()) watch_terminate();  // before the plugins, so that their handlers run first
  start_plugins(plan);
  if (has_folder) open_folder(plan);

  parts_->flight.start(has_folder, exit_gate_);
  recorder().set_sink(windows_);
  plugins_.launch();
  if (has_folder) stores_.launch();
  if (has_folder) {
    control_ = std::make_unique<Control>(identity().info(), *folder_lock_, plan, loop_, plugins_,
                                         parts_->journal, recorder(), time_split(), run_log());
  }
}

void Session::undo_start() {
  identity().place().turn.reset();
  bus().mute();
  recorder().set_sink(nullptr);
  plugins_.close_handlers();
  stores_.close({});
  parts_->flight.begin_closing();
  parts_->flight.close();
  parts_->state.set_loop(nullptr);
}

Session::~Session() {
  const bool is_unwinding = std::uncaught_exceptions() > exceptions_;
  close_quietly(is_unwinding ? Outcome::unfinished : Outcome::finished, is_unwinding);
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
                              parts.journal,
                              parts.stop,
                              parts.step_requests,
                              parts.held_files,
                              parts.pending_uploads,
                              parts.tensors,
                              parts.state,
                              parts.time_split,
                              parts.position,
                              parts.clock,
                              parts.flight};
  return [services, &place = parts.identity.place()](
             const registry::Entry& entry, Listener* listener, config::Diagnostics& diagnostics) {
    return start_plugin(place.set_apart(entry), services, listener, diagnostics);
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
  const bool overwrites = run.if_exists == LOOPTAP_IF_EXISTS_OVERWRITE;
  const std::filesystem::path folder = run.folder;
  const std::filesystem::path config = folder / "resolved_config.yaml";
  const std::filesystem::path log_file = folder / ("log" + identity().file_suffix() + ".txt");
  try {
    folder_lock_->take();
    identity().place().take(folder, run.rank);
    if (overwrites) std::filesystem::remove(log_file);
    if (run.rank == 0) {
      if (overwrites) remove_numbered(config);
      if (overwrites) std::filesystem::remove(folder / "report.html");
      write_atomically(numbered_name(config, first_free_number(config)),
                       config::to_yaml(plan.resolved));
    }
  } catch (const std::system_error& error) {
    throw ConfigError(fmt::format("{}: {}; choose another 'output_dir'",
                                  plan.resolved.find("output_dir")->origin.str(), error.what()));
  }
  // `looptap run --fail-on` reads this list, and then judges each run in it.
  if (const std::string list = config::environment("LOOPTAP_RUN_LIST"); !list.empty())
    base::failure_of(
        [&] { AppendFile(list, AppendFile::Content::bytes).append(folder.string() + '\0'); });
  run_log().keep_in(log_file);
  if (const Place& place = identity().place(); !place.news.empty())
    log(place.news_level, place.news);
  parts_->journal.start(overwrites, plan.thin_out_after);
}

Listener& Session::add_listener(std::string name, bool is_guard) {
  return bus().add_listener({.name = std::move(name),
                             .is_guard = is_guard,
                             .action = &windows_->profiler_lane().action(),
                             .is_programs = true});
}

void Session::log(LogLevel level, std::string_view message) {
  run_log().write(static_cast<std::uint32_t>(level), message);
}

void Session::between_steps(std::function<void()> action) {
  loop_.between_steps(std::move(action));
}

void Session::close(Outcome outcome) {
  if (inert_) return;
  exit_gate_.pass();
  if (closed_.exchange(true)) return;
  parts_->flight.begin_closing();
  loop_.after_step_task().run = [] {};
  bus().claim_loop_thread();
  const std::string note_on_loop = parts_->tensors.end_loop(outcome == Outcome::finished);
  if (!note_on_loop.empty()) log(LogLevel::info, note_on_loop);
  const bool has_finished = loop_.close(outcome) == Outcome::finished;
  parts_->device.close();
  settings_.module_spans = false;
  const std::string note_on_modules = parts_->tensors.close();
  recorder().set_sink(nullptr);

  plugins_.close_handlers();
  // Before the callbacks close, since one of them may read the run folder.
  parts_->journal.flush();
  if (control_) control_->close(has_finished);
  parts_->flight.close();
  plugins_.close_callbacks([this] { parts_->journal.flush_facts(); });
  parts_->state.set_loop(nullptr);  // a plugin that was abandoned may outlive the loop
  stores_.close(close_timeout_);
  bus().mute();
  determinism_.reset();

  if (!note_on_modules.empty()) run_log().write(LOOPTAP_LOG_DETAIL, note_on_modules);
  report_losses();
  folder_lock_.reset();
  has_closed_ = true;
  has_closed_.notify_all();
  exit_gate_.raise_if_interrupted();
  bus().raise_deferred();
}

void Session::close_quietly(Outcome outcome, bool is_failing) noexcept {
  try {
    close(outcome);
    return;
  } catch (const std::exception& error) {
    if (bus().excuses_exception()) return;
    log(LogLevel::error, error.what());
  } catch (...) {
    log(LogLevel::error, "a guard threw something that is no std::exception");
  }
  if (!is_failing) fail_at_exit();
}

void Session::close_for_exit(bool has_succeeded) {
  // A handler that calls exit() cannot be waited for.
  if (inert_ || HandlerWorker::is_current_thread()) return;
  if (bus().on_loop_thread()) {
    if (has_succeeded && !loop_.has_open_scope()) outcome_at_exit_ = Outcome::finished;
    return exit_gate_.close_for_exit({});
  }
  if (closed_) return has_closed_.wait(false);
  // In a callback, the loop's thread is using what closing would take away, so it gets longer.
  exit_gate_.close_for_exit(bus().is_delivering() ? close_timeout_ : std::chrono::seconds(1));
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

void Session::stop_observing() {
  loop_.after_step_task().is_due = false;
  bus().mute();
  parts_->journal.switch_off();
  parts_->tensors.switch_off();
  windows_->stop_delivering();
}

void Session::become_inert() {
  inert_ = true;
  stop_observing();
  run_log().leave_file();
  recorder().detach_after_fork();
}

}  // namespace looptap::runtime
