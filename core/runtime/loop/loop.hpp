// The state of the user's loop: its open scopes and its position.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "runtime/events/tensor_hooks.hpp"
#include "runtime/loop/exit_gate.hpp"
#include "runtime/loop/light_steps.hpp"
#include "runtime/loop/metrics.hpp"
#include "runtime/loop/stages.hpp"
#include "runtime/loop/stop_request.hpp"
#include "runtime/windows/windows.hpp"

namespace looptap::runtime {

/// A scope that is `unfinished` gets no closing events, and so is never checkpointed.
enum class Outcome : std::uint8_t { finished, unfinished };

/// Lets another thread get work done on the loop's thread, between two steps.
struct AfterStepTask {
  /// While it is set, the loop calls `run` after each step. Any thread may set it.
  std::atomic<bool> is_due{false};
  std::function<void()> run{};
};

/// It belongs to the loop's thread.
class Loop {
 public:
  using Id = std::uint64_t;
  using Hook = std::function<void()>;

  /// Those that are told what the loop does.
  struct Observers {
    EventBus& bus;
    record::Recorder& recorder;
    Windows& windows;
    TensorHooks& tensors;
    Metrics& metrics;
    Journal& journal;
    infer::TimeSplit& time_split;
    StepRequests& requests;
  };

  /// `before_loop` is called once, just before the event of that name.
  Loop(Position& position, const Observers& observers, const StopRequest& stop, ExitGate& exit_gate,
       const record::Clock& clock, double watch_budget, Hook before_loop);

  const Position& position() const { return position_; }
  bool has_open_scope() const { return !frames_.empty(); }
  AfterStepTask& after_step_task() { return after_step_task_; }

  Id begin_epoch(std::int64_t length);
  /// For a step that the program marks. From then on, none is inferred.
  Id begin_step();
  Id begin_phase(Phase phase);
  /// On a thread other than the loop's, a phase is only a span: this returns its name. Null on the
  /// loop's thread, and for a phase that makes the caller the loop's thread.
  const record::Label* foreign_phase(Phase phase) const;

  void count(Id step, std::int64_t samples, std::int64_t tokens);
  /// Ends the scopes inside it too. Does nothing if it has ended. Throws what a guard throws.
  void end(Id id, Outcome outcome, const Hook* before_checkpoint = nullptr);
  void end_quietly(Id id, Outcome outcome) noexcept {
    bus_.deferring([&] { end(id, outcome); });
  }

  bool is_in_training_step() const { return in_step_ && mode() == Mode::train; }
  bool is_in(Phase phase) { return find(stages_.of(phase)) != nullptr; }

  /// If the step is light, the rest of it is full, and callbacks get the events that began it.
  void turn_full();

  // For a binding that infers the steps. RunBridge describes these.
  void infer_steps() { infers_steps_ = true; }
  bool infers_steps() const { return infers_steps_; }
  void begin_inferred_step();
  void end_inferred_step(std::int64_t count, Outcome outcome);
  bool begin_usual_step(record::Tick now);
  bool end_usual_step(record::Tick now, double loss);
  void end_inferred_call(std::int64_t count, record::Tick idle);
  void forget_calls();
  void switch_model(std::int64_t model, bool is_new);

  /// For the program. A plugin may resume the run first.
  const Position& tell_position() {
    has_told_position_.store(true, std::memory_order_relaxed);
    return ready_position();
  }
  /// Like tell_position(), for a resumable loader that begins a pass.
  const Position& begin_pass(const std::string& loader) {
    has_repeated_pass_ = !loaders_.insert(loader).second || has_repeated_pass_;
    return ready_position();
  }
  /// If not, the program cannot be counting its steps from the position.
  /// In its first pass over the data, a resumable loader does that counting.
  bool has_told_position() const {
    return has_told_position_ ||
           (!loaders_.empty() && !has_repeated_pass_ && position().epoch == 0);
  }
  void resume(const Position& position);
  /// `load` restores the state, and says where to resume.
  void restore(const std::function<bridge::Resumed()>& load);
  /// Runs `action` now; or inside a step, once that step has ended without an error.
  void between_steps(Hook action);
  /// Ends every scope and window. Errors are deferred.
  /// A step that is still open makes it `unfinished`, which it returns.
  Outcome close(Outcome outcome) noexcept;
  /// Throws Error after close(), unless the process is exiting: the program cannot know of that
  /// close.
  void require_open(const char* call) const;

 private:
  const Position& ready_position() {
    // The loop may run on another thread than the one that has made the run.
    if (!is_ready_ && !closed_) bus_.claim_loop_thread();
    ensure_ready();
    return position();
  }
  struct Frame {
    Id id;
    const Stage* stage;
    record::OpenSpan* span;
    Mode mode;                 // the mode inside this scope
    std::int64_t batches = 0;  // an evaluation's steps so far; or such a step's index
    std::int64_t samples = 0;
    std::int64_t tokens = 0;
    std::int64_t steps = 1;  // that a training step stands for
  };

  Mode mode() const { return frames_.empty() ? Mode::train : frames_.back().mode; }
  Frame* find(const Stage& stage);
  void claim_thread(const char* call);
  void take_over();
  /// The first call emits "before_loop".
  void ensure_ready() {
    if (!is_ready_.load(std::memory_order_relaxed)) become_ready();
  }
  void become_ready();
  void require_between_epochs(const char* call);
  void emit(EventBus::Topic* topic) {
    if (topic != nullptr) bus_.emit(*topic);
  }
  Id push(const Stage& stage, Mode mode);
  Id open_step();
  void start_step(record::Tick now);
  void announce_step();
  /// Whether a light step has nothing to do but begin, or end.
  bool can_open_at_once() const {
    return light_.is_on() && !in_step_.load(std::memory_order_relaxed) && mode() == Mode::train &&
           previous_edge_ != 0 && windows_.is_sure_to_skip(position_) && bus_.is_quiet() &&
           bus_.on_loop_thread() && !exit_gate_.is_exiting();
  }
  bool can_end_at_once() const {
    return light_.is_on() && bus_.on_loop_thread() && !exit_gate_.is_exiting() &&
           !frames_.empty() && frames_.back().stage == &stages_.step(Mode::train);
  }
  Id open_light_step();
  Id push_light_step(record::Tick now);
  /// Ends an inferred step without counting it, since it has proved to be none.
  void discard_inferred_step();
  void end_gap();
  Id begin_evaluation_step();
  Id begin_fit();
  void begin_implicit_fit();
  void end_implicit_fit(Outcome outcome);

  void end_innermost(Outcome outcome, const Hook* before_checkpoint);
  void end_step(const Frame& frame, Outcome outcome, const Hook* before_checkpoint);
  void end_light_step(const Hook* before_checkpoint);
  /// Returns whether nothing more is due before the next step, which is light too.
  bool pop_light_step(record::Tick now);
  /// Does what is due, and chooses what the next step is.
  [[gnu::noinline]] void finish_light_step(record::Tick now, const Hook* before_checkpoint,
                                           bool wants_full_steps);
  /// Moves the position past a step, and returns what the journal is to know of that step.
  Journal::Steps count_step(const Frame& frame, Outcome outcome, record::Tick now);
  void choose_next_step(record::Tick now);
  void end_epoch(const Frame& frame, Outcome outcome, const Hook* before_checkpoint);
  void emit_closing_events(const Stage& stage, const Hook* before_checkpoint);
  [[gnu::noinline]] void warn_of_overrun();
  void warn_of_repeated_batches();
  void take_time_between_steps();
  void show_between_steps();
  void restart_gap();
  void forget_gap();

  Position& position_;
  EventBus& bus_;
  record::Recorder& recorder_;
  Windows& windows_;
  TensorHooks& tensors_;
  Metrics& metrics_;
  Journal& journal_;
  infer::TimeSplit& time_split_;
  const StopRequest& stop_;
  ExitGate& exit_gate_;
  const Hook before_loop_;
  AfterStepTask after_step_task_;
  const Stages stages_;
  const double seconds_per_tick_;
  LightSteps light_;

  std::vector<Frame> frames_;
  Id next_id_ = 1;
  std::atomic<bool> in_step_{false};
  bool in_implicit_fit_ = false;
  bool marks_data_ = false;
  bool infers_steps_ = false;
  /// The open step, or else the next, is the first of the run or of a model.
  bool is_first_step_ = true;
  /// If steps are calls of a model: how long ago the last one had returned as its step ended.
  std::optional<record::Tick> idle_after_call_;
  bool is_mid_epoch_ = false;  // the next epoch scope carries on with an epoch that has started
  bool closed_ = false;
  /// Of an epoch that was resumed part of the way through.
  struct ResumedEpoch {
    std::int64_t epoch = -1;
    std::int64_t first_step = 0;
    std::int64_t steps = 0;  // when it ended
  } resumed_;
  bool has_warned_of_length_ = false;
  std::atomic<bool> is_ready_{false};
  std::atomic<bool> has_told_position_{false};
  std::set<std::string> loaders_;  // the resumable ones that have begun a pass
  bool has_repeated_pass_ = false;
  std::vector<Hook> after_step_;
  record::Tick step_begin_ = 0;
  record::Tick own_waits_ = 0;      // of the steps that have ended
  record::Tick previous_edge_ = 0;  // where the running step's time counts from; 0 if not known yet
  bool has_gap_ = false;            // the time since then is being recorded
  std::optional<record::Raw> gap_;  // the time before the running step
  infer::Shares<record::Tick> shares_before_step_;
  bool follows_inference_ =
      false;  // a rollout or an unmarked evaluation lay before the running step
};

}  // namespace looptap::runtime
