#include "runtime/api/session.hpp"

#include <fmt/format.h>

#include <utility>

#include "config/yaml_writer.hpp"
#include <looptap/plugin/files/atomic_file.hpp>
#include "runtime/control/control.hpp"
#include "runtime/api/process_hooks.hpp"

namespace looptap::runtime {
namespace {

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

Session::Session(const registry::Plan& plan, const Cluster& cluster)
    : hub_(std::make_shared<Hub>(plan, cluster)),
      windows_(std::make_shared<Windows>(*hub_->recorder, hub_->clock, hub_->bus)),
      loop_(*hub_, *windows_),
      markers_(*hub_->recorder),
      roster_(hub_, *windows_, plan.close_timeout) {
  for (const std::string& warning : plan.warnings) hub_->log->write(LOOPTAP_LOG_WARNING, warning);
  if (plan.enable_determinism) determinism_ = link::program_libtorch()->enable_determinism();
  hub_->identity.apply_seed();
  hub_->loop = &loop_;
  const looptap_run_info& run = hub_->identity.info();
  const bool has_folder = plan.has_files && !plan.is_idle();
  const std::filesystem::path folder = run.folder;
  const std::string suffix = hub_->identity.file_suffix();
  roster_.start(plan);
  if (has_folder)
    hub_->journal = std::make_unique<Journal>(folder, suffix, hub_->clock, *hub_->log);
  if (has_folder && run.rank == 0) save_resolved_config(plan, run);
  hub_->log->keep_in(has_folder ? std::optional(folder / ("log" + suffix + ".txt")) : std::nullopt);

  hub_->recorder->set_sink(windows_);
  roster_.launch();
  if (has_folder) control_ = std::make_unique<Control>(*hub_, roster_, plan);
  hub_->serve_request = [this] {
    if (!inert_ && !closed_) control_->serve();
  };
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

  roster_.close_handlers();
  // Before the callbacks, one of which may report on the run.
  if (hub_->journal) hub_->journal->flush();
  if (control_) control_->close();
  roster_.close_callbacks();
  roster_.close_stores();
  hub_->bus.mute();
  determinism_.reset();

  if (!note_on_modules.empty()) hub_->log->write(LOOPTAP_LOG_INFO, note_on_modules);
  report_losses();
  hub_->bus.raise_deferred();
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
  for (const std::string& line : roster_.reports()) add(line);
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
