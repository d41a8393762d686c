// All that is behind a Run: owns its parts, connects them, and closes them in order.
#pragma once

#include "bridge/run_bridge.hpp"
#include "runtime/api/markers.hpp"
#include "runtime/host/plugin_set.hpp"
#include "runtime/loop/thread_clock.hpp"
#include "runtime/ranks/folder_lock.hpp"
#include "runtime/ranks/identity.hpp"

namespace looptap::runtime {

class Control;

/// A run cannot start, but its job has trained already, and no guard is lost if it goes on.
struct LateFailure : ConfigError {
  using ConfigError::ConfigError;
};

/// It belongs to the loop's thread. Each part says which threads may use it.
class Session final : public bridge::RunBridge {
 public:
  /// Throws ConfigError.
  Session(const registry::Plan& plan, const Cluster& cluster);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // For Run, whose methods each forward to one part.
  Identity& identity() { return parts_->identity; }
  base::Log& run_log() { return parts_->log; }
  record::Recorder& recorder() { return *parts_->recorder; }
  EventBus& bus() { return parts_->bus; }
  Metrics& metrics() { return parts_->metrics; }
  StopRequest& stop() { return parts_->stop; }
  Loop& loop() { return loop_; }
  Markers& markers() { return markers_; }
  Listener& add_listener(std::string name, bool is_guard);

  /// Throws what a guard has thrown, after everything is closed.
  void close(Outcome outcome);
  /// Prints that error instead, and makes the process fail unless the run ends by a failure anyway.
  void close_quietly(Outcome outcome, bool is_failing = false) noexcept;
  /// For exit(), on any thread. The program may go on using the run, which then does nothing.
  void close_for_exit(bool has_succeeded) override;

  /// For std::terminate, on any thread. It keeps the traces of the failing step.
  void close_for_terminate() noexcept {
    if (!inert_ && bus().on_loop_thread()) abandon();
  }

  /// Makes the run do nothing. For a forked child, which must neither write the parent's files nor
  /// wait for its threads.
  void become_inert();
  bool is_inert() const { return inert_; }

  const bridge::BindingSettings& settings() const override { return settings_; }
  void log(LogLevel level, std::string_view message) override;
  bridge::Watched& watched() override { return parts_->tensors.watched(); }
  void between_steps(std::function<void()> action) override;
  void restore(const std::function<bridge::Resumed()>& load) override { loop_.restore(load); }
  void deferring(const std::function<void()>& body) noexcept override { bus().deferring(body); }
  void abandon() noexcept override { close_quietly(Outcome::unfinished); }
  void note_ending(const looptap_ending& ending,
                   std::span<const std::uintptr_t> stack) noexcept override {
    if (!inert_) parts_->flight.note_ending(ending, stack);
  }

  infer::TimeSplit& time_split() override { return parts_->time_split; }
  bool is_open() const override { return !closed_; }
  const Position& position() const override { return loop_.position(); }
  const Position& begin_pass(const std::string& loader) override {
    return loop_.begin_pass(loader);
  }
  bool is_in_step() const override { return loop_.is_in_training_step(); }
  bool is_in(Phase phase) override { return loop_.is_in(phase); }
  void log_inferred_loss(std::string_view name, double value, std::int64_t step,
                         bool tells_callbacks) override {
    metrics().log_inferred_loss(name, value, step, tells_callbacks);
  }
  void turn_full() override { loop_.turn_full(); }
  void time_device(std::shared_ptr<bridge::DeviceQueue> queue) override {
    parts_->device.start(std::move(queue), recorder());
  }
  void read_device_times() override { parts_->device.deliver_finished(); }
  void log_late(std::string_view name, double value, std::int64_t step) override {
    metrics().log(name, value, step);
  }
  void infer_steps() override { loop_.infer_steps(); }
  bool infers_steps() const override { return loop_.infers_steps(); }
  void begin_inferred_step() override { loop_.begin_inferred_step(); }
  void end_inferred_step(std::int64_t count) override {
    loop_.end_inferred_step(count, Outcome::finished);
  }
  bool begin_usual_step(record::Tick now) override { return loop_.begin_usual_step(now); }
  bool end_usual_step(record::Tick now, double loss) override {
    return loop_.end_usual_step(now, loss);
  }
  void end_inferred_call(std::int64_t count, record::Tick idle) override {
    loop_.end_inferred_call(count, idle);
  }
  void forget_calls() override { loop_.forget_calls(); }
  void switch_model(std::int64_t model, bool is_new) override { loop_.switch_model(model, is_new); }
  bool has_told_position() const override { return loop_.has_told_position(); }
  void abort_inferred_step() noexcept override {
    deferring([&] { loop_.end_inferred_step(1, Outcome::unfinished); });
  }

 private:
  /// The parts that plugins call into. Each plugin shares in owning them, since one that hangs is
  /// abandoned and may outlive the session.
  struct SharedParts {
    SharedParts(const registry::Plan& plan, const Cluster& cluster);

    record::Clock clock;
    Identity identity;
    base::Log log;
    std::shared_ptr<record::Recorder> recorder = std::make_shared<record::Recorder>();
    DeviceTrack device{log};
    Position position;
    ThreadClock thread_clock;
    infer::TimeSplit time_split{thread_clock, thread_clock.ticks(std::chrono::microseconds(20))};
    EventBus bus{*recorder, time_split, position, log};
    Journal journal{identity.info().folder, identity.file_suffix(), clock, log};
    Metrics metrics{journal, *recorder, bus};
    StopRequest stop{log};
    StepRequests step_requests;
    HeldFiles held_files;
    PendingUploads pending_uploads{identity.info(), log};
    TensorHooks tensors{bus, *recorder, time_split};
    RunState state{bus, tensors, journal, identity.info().rank};
    FlightFile flight{identity.info(), clock, *recorder, time_split, position, log};
  };

  PluginSet::Starter plugin_starter() const;
  void start(const registry::Plan& plan);
  /// Ends the threads that a start has made before it failed.
  void undo_start();
  void start_plugins(const registry::Plan& plan);
  void open_folder(const registry::Plan& plan);
  void report_losses();
  void stop_observing();

  std::shared_ptr<SharedParts> parts_;
  std::unique_ptr<FolderLock> folder_lock_;  // null if the run has no folder
  Outcome outcome_at_exit_ = Outcome::unfinished;
  ExitGate exit_gate_{[this] {
    close_quietly(loop_.infers_steps() ? Outcome::finished : outcome_at_exit_);
    stop_observing();
  }};
  std::shared_ptr<Windows> windows_;
  Loop loop_;
  Markers markers_;
  Stores stores_;
  PluginSet plugins_;
  std::unique_ptr<Control> control_;  // null if the run has no folder
  bridge::BindingSettings settings_;
  std::chrono::duration<double> close_timeout_;
  std::shared_ptr<void> determinism_;
  int exceptions_ = std::uncaught_exceptions();
  std::atomic<bool> closed_{false};      // from when closing begins
  std::atomic<bool> has_closed_{false};  // from when it ends
  bool inert_ = false;
};

}  // namespace looptap::runtime
