// Tells TimeSplit which share of the time the program's modules, operators and loaders belong to.
#pragma once

#include <looptap/event.hpp>

#include "infer/time_split.hpp"
#include "torch/infer/program.hpp"

namespace looptap::infer {

/// It belongs to the loop's thread, and hears only of the calls that the program itself makes.
class TimeShares {
 public:
  TimeShares(TimeSplit& split, const Position& position) : split_(split), position_(position) {}

  struct ModuleUse {
    Share share;
    bool begins_step = false;  ///< it is the forward pass of a model that is being trained
  };
  ModuleUse judge_module(const void* module, bridge::IsTraining is_training, bool has_seen_pass);
  void begin_module(Share share) {
    has_entered_share_ = split_.is_in_program();
    if (has_entered_share_) split_.enter(share);
    if (!has_entered_share_ || !split_.is_light() || share != Share::forward) return;
    split_.leave();  // a light step divides the whole forward pass, with its modules
    has_entered_share_ = false;
  }
  void end_module() {
    if (has_entered_share_) split_.leave();
  }

  void begin_operator(const char* name);
  void see_parameter_read(bool is_in_operator) {
    has_read_parameter_ = true;
    if (!is_in_operator && split_.is_in_program()) split_.begin_function();
  }
  /// Returns whether the operator has read a parameter, and so was part of a forward pass.
  bool end_operator() {
    if (has_entered_share_) split_.end_operator(has_read_parameter_);
    return has_read_parameter_;
  }

  /// A loader has chosen its samples. Stacking as many tensors ends the batch.
  void begin_batch(std::size_t samples);
  void see_stack(std::size_t tensors);
  /// A backward pass shows that what seemed an evaluation was training.
  void see_pass() {
    if (split_.is_in_evaluation()) has_trained_in_training_mode_ = false;
  }

 private:
  bool is_rollout(const void* module);

  TimeSplit& split_;
  const Position& position_;
  // Of the latest passes in eval mode, between two steps.
  const void* first_evaluated_ = nullptr;
  std::int64_t evaluated_ = 0;
  std::int64_t evaluated_at_ = 0;
  std::int64_t evaluated_before_ = 0;
  bool was_rollout_ = false;

  bool has_read_parameter_ = false;  // in this operator
  bool has_entered_share_ = false;
  bool has_trained_in_training_mode_ = false;
  std::size_t batch_size_ = 0;  // that a loader is fetching
  std::array<std::pair<const char*, Operator>, 64> operator_kinds_{};
};

}  // namespace looptap::infer
