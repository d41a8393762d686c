// Owns the switch between light and full steps. docs/light-steps.md says what each one sees.
#pragma once

#include <string>

#include "infer/time_split.hpp"
#include "infer/untimed_cost.hpp"
#include "runtime/events/tensor_hooks.hpp"
#include "runtime/loop/governor.hpp"
#include "runtime/loop/journal.hpp"
#include "runtime/loop/step_requests.hpp"
#include "runtime/windows/windows.hpp"

namespace looptap::runtime {

/// It belongs to the loop's thread. The time before a step is part of that step.
class LightSteps {
 public:
  struct Parts {
    EventBus& bus;
    Windows& windows;
    TensorHooks& tensors;
    Journal& journal;
    infer::TimeSplit& time_split;
    StepRequests& requests;
  };

  LightSteps(const Parts& parts, double budget, double seconds_per_tick);

  /// Whether the running step, or else the next, is light.
  bool is_on() const { return is_on_; }

  /// A light step has ended. Returns whether the next one is light too, which takes nothing more.
  bool goes_on(std::int64_t next_step, record::Tick now) const {
    return next_step < next_full_step_ && now < next_review_ &&
           !parts_.requests.has_any_until(next_step);
  }
  /// Call it before choose(), unless the step was light. It also moves the cost that no timer
  /// covers to looptap's part of `shares`.
  void count_full_step(infer::Shares<record::Tick>& shares, std::int64_t next_step);
  /// Chooses what the next step is, once the schedules have.
  void choose(std::int64_t next_step, record::Tick now);
  /// From this moment on, the step is full.
  void turn_full(std::int64_t step, bool is_in_step);
  /// A new model or a fault needs a closer look than one step gives.
  void keep_full_for_a_while();

 private:
  static constexpr std::int64_t first_steps = 16;

  void switch_to(bool is_light, bool is_in_step);
  void count_light_steps(std::int64_t next_step);
  /// Why the user's config or the program rules light steps out just now, or "".
  std::string obstacle() const;
  void note_obstacle(const std::string& obstacle);

  bool is_on_ = false;
  std::int64_t next_full_step_ = 0;
  record::Tick next_review_ = 0;
  const Parts parts_;
  const record::Tick review_interval_;
  EventBus::Topic& turned_full_;
  Governor governor_;
  infer::UntimedCost untimed_cost_;

  std::int64_t full_steps_due_ = first_steps;
  std::int64_t wishes_ = 0;
  std::int64_t last_wish_ = 0;
  std::int64_t counted_until_ = 0;  // the step up to which the governor knows of light ones
  record::Tick last_full_step_ = 0;
  record::Tick own_waits_ = 0;  // that the governor knows of
  /// A full step's last callbacks and the switch back fall in the light step after it.
  record::Tick own_time_since_full_step_ = 0;
  bool is_budgeted_ = false;      // the running full step
  bool has_turned_full_ = false;  // the running step was light at first
  bool has_named_obstacle_ = false;
  /// The full steps in a row that an obstacle has caused.
  std::int64_t obstructed_steps_ = 0;
  infer::Shares<record::Tick> obstructed_time_;
};

}  // namespace looptap::runtime
