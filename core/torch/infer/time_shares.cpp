#include "torch/infer/time_shares.hpp"

namespace looptap::infer {

TimeShares::ModuleUse TimeShares::judge_module(const void* module, bridge::IsTraining is_training,
                                               bool has_seen_pass) {
  const bool records_gradients = c10::GradMode::is_enabled();
  const bool is_in_training_mode = is_training(module);
  const bool needs_model =
      !is_in_training_mode ||
      (records_gradients && (!has_seen_pass || !has_trained_in_training_mode_));
  const ModelPointer model = needs_model ? Program::observe().model_of(module) : nullptr;
  // One module in evaluation mode may only be frozen, so the whole model has to be.
  const bool is_in_eval_mode =
      model && model->find(model->root()) != nullptr && !is_training(model->root());
  if (!records_gradients) {
    const bool is_eval = is_in_eval_mode || (split_.is_in_evaluation() && !model);
    return {is_eval && !is_rollout(module) ? Share::eval : Share::inference};
  }
  if (is_in_eval_mode && has_trained_in_training_mode_ && !split_.is_in_forward())
    return {Share::eval};
  // A loss module has no mode of its own to tell that it is part of an evaluation.
  if (split_.is_in_evaluation() && !Program::observe().model_of(module)) return {Share::eval};
  if (model && !is_in_eval_mode) has_trained_in_training_mode_ = true;
  return {Share::forward, model != nullptr || has_seen_pass};
}

/// An evaluation seldom has more passes than the training before it had steps.
bool TimeShares::is_rollout(const void* module) {
  constexpr std::int64_t fewest_passes = 64;
  const auto are_many = [&] {
    return evaluated_ >= fewest_passes && evaluated_ > 4 * (evaluated_at_ - evaluated_before_);
  };
  if (const std::int64_t step = position_.batch; step != evaluated_at_ || evaluated_ == 0) {
    // The first passes, before any training, say nothing of the later ones.
    was_rollout_ = evaluated_at_ > 0 && are_many();
    evaluated_before_ = std::exchange(evaluated_at_, step);
    first_evaluated_ = module;
    evaluated_ = 0;
  }
  if (module == first_evaluated_) ++evaluated_;
  return was_rollout_ || are_many();
}

void TimeShares::begin_operator(const char* name) {
  has_read_parameter_ = false;
  has_entered_share_ = split_.is_in_program();
  if (!has_entered_share_) return;
  auto& [known, kind] =
      operator_kinds_[std::hash<const char*>()(name) / 16 % operator_kinds_.size()];
  if (std::exchange(known, name) != name) kind = kind_of_operator(name);
  split_.begin_operator(kind, c10::GradMode::is_enabled());
}

void TimeShares::begin_batch(std::size_t samples) {
  if (!split_.is_in_program()) return;
  batch_size_ = samples;
  split_.begin_batch();
}

void TimeShares::see_stack(std::size_t tensors) {
  if (tensors != batch_size_ || !split_.is_in_program()) return;
  batch_size_ = 0;
  split_.end_batch();
}

}  // namespace looptap::infer
