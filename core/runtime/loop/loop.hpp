// The state of the user's loop: its open scopes and its position.
#pragma once

#include <optional>
#include <vector>

#include "runtime/host/hub.hpp"
#include "runtime/loop/stages.hpp"
#include "runtime/windows/windows.hpp"

namespace looptap::runtime {

/// A scope that is `unfinished` gets no closing events, and so is never checkpointed.
enum class Outcome : std::uint8_t { finished, unfinished };

class Loop {
 public:
  using Id = std::uint64_t;
  using Hook = std::function<void()>;

  Loop(Hub& hub, Windows& windows);

  Id begin_epoch(std::int64_t length);
  Id begin_step();
  Id begin_phase(Phase phase);
  /// On a thread other than the loop's, a phase is only a span, of this name. Null otherwise.
  const record::Label* foreign_phase(Phase phase) const;

  void count(Id step, std::int64_t samples, std::int64_t tokens);
  /// Ends the scopes inside it too. Does nothing if it has ended. Throws what a guard throws.
  void end(Id id, Outcome outcome, const Hook* before_checkpoint = nullptr);
  void end_quietly(Id id, Outcome outcome) noexcept {
    hub_.bus.deferring([&] { end(id, outcome); });
  }

  /// For what was taken for the start of a step, and proved not to be one.
  void discard_step();

  /// The first time, lets the plugins resume the run.
  void make_ready() {
    if (!is_ready_.load(std::memory_order_relaxed)) become_ready();
  }
  void resume(const Position& position);
  /// `load` restores the state, and says where to resume.
  void restore(const std::function<link::Resumed()>& load);
  /// Now; or inside a step, once it has ended well.
  void between_steps(Hook action);
  /// Ends every scope and window. Errors are deferred.
  void close(Outcome outcome) noexcept;
  /// Throws Error after close().
  void require_open(const char* call) const;

 private:
  struct Frame {
    Id id;
    const Stage* stage;
    record::OpenSpan* span;
    Mode mode;                 // inside it
    std::int64_t batches = 0;  // in an evaluation or prediction; for one of its steps, the index
    std::int64_t samples = 0;
    std::int64_t tokens = 0;
  };

  Mode mode() const { return frames_.empty() ? Mode::train : frames_.back().mode; }
  Frame* find(const Stage& stage);
  void take_over(const char* call);
  void become_ready();
  void require_between_epochs(const char* call);
  void emit(EventBus::Topic* topic) {
    if (topic != nullptr) hub_.bus.emit(*topic);
  }
  Id push(const Stage& stage, Mode mode);
  Id begin_evaluation_step();
  Id begin_fit();
  void begin_implicit_fit();
  void end_implicit_fit(Outcome outcome);

  void end_innermost(Outcome outcome, const Hook* before_checkpoint);
  void end_step(const Frame& frame, Outcome outcome, const Hook* before_checkpoint);
  void end_epoch(const Frame& frame, Outcome outcome, const Hook* before_checkpoint);
  void emit_closing_events(const Stage& stage, const Hook* before_checkpoint);
  void restart_gap();
  void forget_gap();

  Hub& hub_;
  Windows& windows_;
  record::Recorder& recorder_;
  Position& position_;
  const Stages stages_;
  const double seconds_per_tick_;

  std::vector<Frame> frames_;
  Id next_id_ = 1;
  std::atomic<bool> in_step_{false};
  bool in_implicit_fit_ = false;
  bool marks_data_ = false;
  bool is_mid_epoch_ = false;  // the next epoch scope carries on with an epoch that has started
  bool closed_ = false;
  std::atomic<bool> is_ready_{false};
  std::vector<Hook> after_step_;
  record::Tick step_begin_ = 0;
  record::Tick previous_edge_ = 0;  // where the running step's time began; 0 if between stretches
  bool has_gap_ = false;            // the time since then may become a span
  std::optional<record::Raw> gap_;  // the one before the running step
};

}  // namespace looptap::runtime
