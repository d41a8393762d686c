#include "torch/infer/phases.hpp"

#include <c10/util/ScopeExit.h>

#include "torch/optimizers/libtorch_optimizer.hpp"

namespace looptap::infer {

OpenPhase::OpenPhase(InferredLoop& loop, Phase phase, Share share) : loop_(loop) {
  is_light_ = loop.split.is_light();
  if (!is_light_) loop.own_modules.end_calls();
  if (!is_light_ && loop.session.is_in_step() && !loop.session.is_in(phase)) {
    try {
      scope_.emplace(loop.run.phase(phase));
    } catch (...) {
      loop.session.abort_inferred_step();
      throw;
    }
  } else if (loop.split.is_in_program() || share == Share::backward) {
    loop.split.enter(share);
    share_.emplace(loop.split);
  }
}

OpenPhase::~OpenPhase() {
  if (!scope_ && !is_light_) return;
  if (scope_) bridge::abort_scope(std::move(*scope_));
  share_.reset();
  loop_.session.abort_inferred_step();
}

void OpenPhase::end() {
  is_light_ = false;
  if (scope_) scope_->end();
  scope_.reset();
  share_.reset();
}

// ---- Backward passes ----

static void in_share(InferredLoop& loop, Share share, interpose::Call body) {
  const Inside inside(loop);
  if (!loop.split.is_in_program() && share != Share::backward) return body();
  loop.split.enter(share);
  const TimeSplit::Scope scope(loop.split);
  body();
}

static void see_pass(InferredLoop& loop, const interpose::BackwardPass& pass) {
  loop.steps.finish_hand_update();
  loop.shares.see_pass();  // before a new step forgets the evaluation
  loop.steps.ensure_open();
  const TimeSplit::Scope ours = loop.split.aside(Share::looptap);
  interpose::light_steps.first_module.store(nullptr, std::memory_order_relaxed);
  loop.waits.see_pass(pass.losses);
  loop.steps.see_pass(pass.losses, pass.inputs);
}

static void follow_grad(InferredLoop& loop, const interpose::BackwardPass& pass,
                        interpose::Call real) {
  if (loop.split.is_in_evaluation()) return in_share(loop, Share::eval, real);
  // Gradients that are differentiated in turn, as in a gradient penalty, are part of the loss.
  if (pass.is_differentiated) return in_share(loop, Share::forward, real);
  see_pass(loop, pass);
  loop.own_modules.end_calls();
  // No events, since callbacks expect the parameters' own gradients after a backward phase.
  LOOPTAP_SPAN(loop.run, "event/backward");
  in_share(loop, Share::backward, real);
}

void follow_pass(const interpose::BackwardPass& pass, interpose::Call real) {
  const auto loop = pass.is_differentiated ? InferredLoop::of_this_thread()
                                           : InferredLoop::of_training_call(TrainingCall::backward);
  if (!loop || !loop->is_in_program()) return real();
  interpose::light_steps.awaits_forward.store(true, std::memory_order_relaxed);
  const auto shown = [&] { loop->calls.follow_pass(pass, real); };
  if (!pass.stores_gradients) return follow_grad(*loop, pass, shown);
  // In a marked phase, looptap::backward has shown the hooks the loss.
  const bool is_light = loop->split.is_light();
  const bool is_marked = !is_light && loop->session.is_in(Phase::backward);
  see_pass(*loop, pass);
  const Inside inside(*loop);
  OpenPhase phase(*loop, Phase::backward, Share::backward);
  if (!is_marked && !is_light) {
    for (const at::Tensor& loss : pass.losses) loop->watched.show(LOOPTAP_ON_LOSS, "", loss);
  }
  shown();
  phase.end();
}

// ---- Updates ----

void Update::enter_phase() {
  if (!phase_) phase_.emplace(loop_, Phase::optimizer, Share::optimizer);
}

void Update::run_closure(interpose::Call closure) {
  loop_.steps.is_repeating_closure = closure_calls_++ > 0;
  const Inside outside(loop_, 0);
  loop_.calls.is_hidden = false;
  const auto hide_again = c10::make_scope_exit([&] { loop_.calls.is_hidden = true; });
  if (!phase_) return closure();
  loop_.split.enter_program();
  const TimeSplit::Scope scope(loop_.split);
  closure();
}

void Update::finish(const OptimizerView& optimizer, bool is_skipped) {
  if (phase_) phase_->end();
  inside_.reset();
  loop_.calls.is_hidden = false;
  if (!is_skipped) loop_.calls.show_update(optimizer, stepped_.number);
  loop_.steps.finish_update(optimizer, stepped_, is_skipped);
}

void follow_step(torch::optim::Optimizer& optimizer, interpose::Closure& closure,
                 interpose::Call real) {
  const auto loop = InferredLoop::of_training_call(TrainingCall::update);
  if (!loop) return real();
  const LibTorchOptimizer view(optimizer);
  Update update(*loop, view);
  if (closure) {
    closure = [&update, program = std::move(closure)] {
      at::Tensor loss;
      update.run_closure([&] { loss = program(); });
      return loss;
    };
  }
  update.enter_phase();
  real();
  update.finish(view);
}

void follow_zero_grad(const void* optimizer, interpose::Call real) {
  const auto loop = InferredLoop::of_this_thread();
  if (!loop || !loop->is_in_program()) return real();
  loop->steps.see_zero_grad(optimizer);
  loop->calls.show(LOOPTAP_CALL_ZERO_GRAD, "zero_grad");
  const Inside inside(*loop);
  if (!loop->split.is_in_program() || loop->split.is_light()) return loop->calls.hiding(real);
  const TimeSplit::Scope scope = loop->split.aside(Share::optimizer);
  loop->calls.hiding(real);
}

}  // namespace looptap::infer
