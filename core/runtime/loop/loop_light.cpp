// The edges of Loop's light steps. They run with cold caches, where each call costs more than the
// work that it does, so all that the usual step needs is inlined here.
#include "runtime/loop/loop.hpp"

namespace looptap::runtime {

[[gnu::hot]] Loop::Id Loop::open_light_step() {
  const Id id = push_light_step(record::now());
  if (tensors_.begin_light_step()) [[unlikely]] {
    const infer::TimeSplit::Scope ours = time_split_.aside(infer::Share::looptap);
    tensors_.watch_inferred();  // a new model's first step should have its names
    turn_full();
  }
  return id;
}

[[gnu::hot, gnu::flatten]] bool Loop::begin_usual_step(record::Tick now) {
  if (!infers_steps_ || !can_open_at_once()) return in_step_ && mode() == Mode::train;
  push_light_step(now);
  return true;
}

[[gnu::hot, gnu::flatten]] Loop::Id Loop::push_light_step(record::Tick now) {
  time_split_.begin_light_step(now);
  start_step(now);
  follows_inference_ = time_split_.has_run_inference();
  in_step_.store(true, std::memory_order_relaxed);
  frames_.push_back({next_id_, &stages_.step(Mode::train), nullptr, Mode::train});
  return next_id_++;
}

[[gnu::hot]] void Loop::end_light_step(const Hook* before_checkpoint) {
  const bool wants_full_steps = tensors_.end_light_step();
  const record::Tick now = record::now();
  if (!pop_light_step(now) || wants_full_steps || before_checkpoint != nullptr)
    finish_light_step(now, before_checkpoint, wants_full_steps);
}

[[gnu::hot, gnu::flatten]] bool Loop::end_usual_step(record::Tick now, double loss) {
  if (!infers_steps_ || !can_end_at_once()) return false;
  metrics_.log_light_loss(loss, position_.batch, now);
  if (!pop_light_step(now)) finish_light_step(now, nullptr, false);
  return true;
}

[[gnu::hot, gnu::flatten]] bool Loop::pop_light_step(record::Tick now) {
  time_split_.end_light_step(now);
  journal_.add_steps(position_, count_step(frames_.back(), Outcome::finished, now), now);
  frames_.pop_back();
  tensors_.show_light_batch(position_.batch);
  return windows_.is_sure_to_skip(position_) && light_.goes_on(position_.batch, now) &&
         bus_.is_quiet() && !after_step_task_.is_due.load(std::memory_order_relaxed);
}

void Loop::finish_light_step(record::Tick now, const Hook* before_checkpoint,
                             bool wants_full_steps) {
  const infer::TimeSplit::Scope ours = time_split_.aside(infer::Share::looptap);
  std::exception_ptr error;
  try {
    bus_.drain();
    if (before_checkpoint != nullptr && *before_checkpoint)
      emit_closing_events(stages_.step(Mode::train), before_checkpoint);
  } catch (...) {
    error = std::current_exception();
  }
  const bool is_skipped =
      windows_.is_sure_to_skip(position_) || windows_.end_skipped_step(position_);
  if (!is_skipped || wants_full_steps || !light_.is_on() || !light_.goes_on(position_.batch, now) ||
      after_step_task_.is_due.load(std::memory_order_relaxed))
    choose_next_step(now);
  if (error) std::rethrow_exception(error);
}

}  // namespace looptap::runtime
