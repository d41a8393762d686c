// The phases of a step that LibTorch's calls show: the backward pass and the update.
#pragma once

#include "torch/infer/inferred_loop.hpp"
#include "torch/interpose/observers.hpp"

namespace looptap::infer {

// The functions of interpose::Observer.
void follow_pass(const interpose::BackwardPass& pass, interpose::Call real);
void follow_step(torch::optim::Optimizer& optimizer, interpose::Closure& closure,
                 interpose::Call real);
void follow_zero_grad(const void* optimizer, interpose::Call real);

/// A phase of the run, or only its share if the program has marked the phase itself. If it is
/// destroyed before end(), its step has failed.
class OpenPhase {
 public:
  OpenPhase(InferredLoop& loop, Phase phase, Share share);
  OpenPhase(const OpenPhase&) = delete;
  OpenPhase& operator=(const OpenPhase&) = delete;
  ~OpenPhase();

  void end();

 private:
  InferredLoop& loop_;
  std::optional<Scope> scope_;
  std::optional<TimeSplit::Scope> share_;
  bool is_light_ = false;  // and not ended
};

/// One step of an optimizer. In a script, its beginning and its end are seen in two calls.
class Update {
 public:
  Update(InferredLoop& loop, const OptimizerView& optimizer)
      : loop_(loop), stepped_(loop.steps.begin_update(optimizer)), inside_(std::in_place, loop) {
    loop.calls.is_hidden = true;
  }
  Update(const Update&) = delete;
  Update& operator=(const Update&) = delete;
  ~Update() { loop_.steps.is_repeating_closure = loop_.calls.is_hidden = false; }

  /// A second call does nothing.
  void enter_phase();
  void run_closure(interpose::Call closure);
  void finish(const OptimizerView& optimizer, bool is_skipped = false);

 private:
  InferredLoop& loop_;
  Program::Stepped stepped_;
  int closure_calls_ = 0;
  std::optional<Inside> inside_;
  std::optional<OpenPhase> phase_;
};

}  // namespace looptap::infer
