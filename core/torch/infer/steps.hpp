// Infers a loop's steps and losses, from its backward passes and its updates.
#pragma once

#include <set>

#include "torch/infer/hand_updates.hpp"
#include "torch/infer/loop_thread.hpp"
#include "torch/infer/losses.hpp"
#include "torch/infer/model_calls.hpp"
#include "torch/infer/model_turns.hpp"
#include "torch/infer/own_modules.hpp"
#include "torch/infer/program.hpp"
#include "torch/watch/watch_list.hpp"

namespace looptap::infer {

/// It belongs to the loop's thread.
class Steps {
 public:
  Steps(Run& run, LoopThread& thread, WatchList& watched, OwnModules& own_modules);

  /// Begins a step if steps are inferred and none is open.
  void ensure_open();
  /// Begins a step, or moves the open one to this thread.
  void open();
  void log_losses() {
    if (losses_.has_any()) losses_.log();
  }
  /// The program ends a step that it has marked itself.
  void end_marked_step();
  /// Returns what the user should know, or "".
  std::string close(bool has_finished);

  /// `inputs` are those of autograd::grad, and else empty.
  void see_pass(at::TensorList losses, at::TensorList inputs);
  bool has_seen_pass() const { return passes_ > 0; }
  void see_zero_grad(const void* optimizer);
  Program::Stepped begin_update(const OptimizerView& optimizer);
  /// Hooks hear of no update that `is_skipped`, but it ends a step like any other.
  void finish_update(const OptimizerView& optimizer, const Program::Stepped& stepped,
                     bool is_skipped);

  // Most loops make the same passes in each step, and then update one optimizer. A light step that
  // does so only adds up its losses. One that turns out otherwise is handed to `rounds_` then.

  bool is_usual() const { return usual_.optimizer != nullptr && !program.has_several_groups(); }
  bool expects_pass() const {
    return held_.passes < usual_.passes && held_.passes == passes_since_update_ &&
           !held_.has_update;
  }
  bool expects_update(const void* optimizer) const {
    return optimizer == usual_.optimizer && held_.passes > 0 && !held_.has_update;
  }
  bool has_gradients() const { return passes_since_update_ > 0; }
  void see_usual_pass(double loss) {
    thread_.note(LoopThread::Stage::has_gradients);
    held_.loss += loss;
    ++held_.passes;
    ++passes_since_update_;
  }
  /// Unless it `may_be_quick`, the run calls Watched::end_light_step.
  void see_usual_update(Tick now, bool may_be_quick) {
    ++updates_;
    passes_since_update_ = 0;
    held_.has_update = true;
    if (is_marked_) return;
    const double loss = std::exchange(held_, {}).loss;
    ++usual_steps_;
    thread_.note(LoopThread::Stage::between_steps);
    if (!may_be_quick || thread_.has_company() || !bridge_.end_usual_step(now, loss))
      end_usual_step_slowly(loss);
  }

  /// Counts the writes that `by_hand` has seen, if any, as an update.
  void finish_hand_update() {
    if (by_hand.has_update()) count_hand_update();
  }

  HandUpdates by_hand;
  ModelCalls calls;
  Program& program = Program::observe();
  /// LBFGS evaluates the loss several times in a step, and only the first time counts.
  bool is_repeating_closure = false;

 private:
  void learn_usual_step(const void* optimizer, Group group, std::int64_t passes);
  void end_usual_step_slowly(double loss);
  void release_held();
  void note_updated(const Program::Stepped& stepped);
  void count_hand_update();
  void count_skip(const Program::Stepped& stepped, bool is_skipped);
  void count_update(const Program::Stepped& stepped);
  void advance(const Progress& progress);
  void end_steps(std::int64_t count);
  void add(const Loss& loss, std::int64_t step);
  std::string describe() const;

  Run& run_;
  bridge::RunBridge& bridge_;
  TimeSplit& split_;
  LoopThread& thread_;
  WatchList& watched_;
  OwnModules& own_modules_;

  struct Usual {
    const void* optimizer = nullptr;  // null unless the last step was a usual one
    Group group = 0;
    std::int64_t passes = 0;
  } usual_;
  /// What `rounds_` has not been told of.
  struct Held {
    double loss = 0;
    std::int64_t passes = 0;
    bool has_update = false;
  } held_;
  std::int64_t usual_steps_ = 0;
  bool is_marked_ = false;  // the usual step, by the program
  Rounds rounds_;
  ModelTurns turns_{bridge_};
  Losses losses_;
  std::set<Group> updated_by_hand_;  // since the last backward pass
  std::int64_t rounds_ended_ = 0;
  std::int64_t passes_ = 0;
  std::int64_t passes_since_update_ = 0;
  std::int64_t updates_ = 0;
  std::int64_t steps_counted_late_ = 0;
  std::int64_t steps_of_other_threads_ = 0;
  std::int64_t skipped_updates_ = 0;
  std::map<std::int64_t, std::int64_t> skips_in_a_row_;  // by the optimizers' numbers
};

}  // namespace looptap::infer
