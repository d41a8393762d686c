// Divides the loop's wall time into shares, from what the loop is seen to do. Time that nothing
// explains is `other`: it is never given to the nearest phase.
#pragma once

#include <atomic>

#include "infer/division.hpp"
#include "infer/operators.hpp"
#include "infer/shares.hpp"

namespace looptap::infer {

/// The time, and how much of it the loop's thread spent blocked.
class ThreadClock {
 public:
  virtual ~ThreadClock() = default;

  virtual Tick now() = 0;
  /// The thread goes back to the program's own code, in which it may wait. Returns the time after
  /// this call, which may have to ask the system.
  virtual Tick begin_interval(Tick now) = 0;
  /// How long it was blocked since then. Time in which it only lacked a core does not count.
  virtual Tick blocked_in(Tick begin, Tick end) = 0;
};

/// It belongs to the loop's thread.
class LOOPTAP_API TimeSplit {
 public:
  /// The program's code counts as part of the operators around it if it takes less than `glue`.
  TimeSplit(ThreadClock& clock, Tick glue) : clock_(clock), glue_(glue) {}

  // ---- Scopes, whose share is known as they begin. They nest, and leave() ends the innermost.

  /// A phase of the loop. It also decides what the work before it was for.
  void enter(Share share);
  /// Something that can come at any point of a step, and so says nothing of what came before.
  void enter_aside(Share share);
  /// The program's code, called from inside a scope: an optimizer's closure.
  void enter_program();
  void leave();

  // ---- What happens outside all scopes. Call these only while is_in_program().

  void begin_operator(Operator kind, bool records_gradients);
  /// It `is_forward` if it has recorded gradients for a parameter.
  void end_operator(bool is_forward);
  /// The running operator has updated a parameter.
  void note_update();
  /// A differentiable function of the program's own. If it fails, its end never comes.
  void begin_function();
  void end_function();
  /// A loader has begun to fetch a batch, and has stacked it. Not every loader stacks.
  void begin_batch();
  void end_batch();

  // ---- For the owner of the steps.

  /// From now on, nothing is data unless the loop says so.
  void leave_data_to_marks() { is_data_marked_ = true; }
  /// The time since the last call of either, up to a step that begins or ends.
  Shares<Tick> take_before_step();
  Shares<Tick> take_step();

  // ---- Light steps, which show the scopes and no operators.

  void set_light(bool is_light);
  bool is_light() const { return is_light_; }
  // These are told the time, and are inlined, since each call costs a light step a cache miss.
  /// Like enter() and leave(), outside all other scopes.
  void enter_at(Share share, Tick now) {
    begin_stage_at(share, now);
    scopes_[1] = share;
    std::atomic_signal_fence(std::memory_order_release);
    depth_ = 1;
    show_as(share);
  }
  void leave_at(Tick now) {
    if (!is_light_ || depth_ != 1 || now < last_) [[unlikely]]
      return leave();
    totals_[scopes_[1]] += now - std::exchange(last_, now);
    depth_ = 0;
    show_as(Share::other);
    if (edges_after_wait_ > 0) [[unlikely]] {
      --edges_after_wait_;
      return_to_program();
    }
  }
  /// A model's forward pass is no scope here. It only begins the stage of that name.
  void begin_forward_at(Tick now) {
    begin_stage_at(Share::forward, now);
    show_as(Share::forward);
  }
  /// These two stand for take_before_step() and take_step(). take_light_steps() gives their time.
  void begin_light_step(Tick now) {
    begin_stage_at(Share::forward, now);
    stage_ = Share::optimizer;
  }
  void end_light_step(Tick now) {
    catch_up_at(now);
    stage_ = Share::optimizer;
    if (has_undecided()) decide(Share::optimizer);
    light_totals_ += std::exchange(totals_, {});
    light_undivided_ += std::exchange(undivided_, {});
  }
  Shares<Tick> take_light_steps();
  /// Whether an evaluation or a rollout has run since the last step ended.
  bool has_run_inference() const { return totals_[Share::eval] + totals_[Share::inference] > 0; }
  /// Call one of these after take_step(): the first if the step was a usual one, and wholly full.
  void learn_from_step();
  void forget_step() { booked_ = {}; }

  /// `take` gives the time that the calling thread has spent in looptap's hooks since its last
  /// call. In full steps, that is looptap's wherever it falls.
  void meter_hooks(Tick (*take)(Tick now)) { take_hook_time_ = take; }
  /// What it has charged to looptap in that way, since the last call.
  Tick take_time_in_hooks() { return std::exchange(in_hooks_, 0); }

  /// A plugin has waited so long for an accelerator, to read values.
  void note_own_wait(Tick ticks) { own_waits_ += ticks; }
  Tick own_waits() const { return own_waits_; }

  Tick now() { return clock_.now(); }
  bool is_in_program() const { return top() == program; }
  /// Whether the loop's thread is in a callback, or in looptap itself.
  bool is_aside() const { return top() == Share::looptap || top() == Share::other; }
  bool is_in_evaluation() const { return stage_ == Share::eval; }
  bool is_outside_scopes() const { return depth_ == 0; }
  bool is_in_forward() const { return stage_ == Share::forward; }
  /// What the thread is doing, as far as is known yet. A signal handler on it may call this.
  Share current() const;
  /// The same, if it is known to be in an operator, which a light step cannot tell.
  Share current_operator() const;

  /// From now on it keeps `word` up to date: the share in its low byte, under a count that rises as
  /// an evaluation or a rollout advances. Other threads may read it.
  void show_in(std::uint64_t& word) {
    shown_ = &word;
    show();
  }
  std::uint64_t shown() const { return std::atomic_ref(*shown_.load()).load(); }
  static Share share_in(std::uint64_t word) {
    return word % 256 < share_names.size() ? static_cast<Share>(word % 256) : Share::other;
  }

  /// Leaves the scope that it is made in.
  class [[nodiscard]] Scope {
   public:
    explicit Scope(TimeSplit& split) : split_(split) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { split_.leave(); }

   private:
    TimeSplit& split_;
  };
  Scope aside(Share share) {
    enter_aside(share);
    return Scope(*this);
  }

 private:
  static constexpr auto program = static_cast<Share>(share_names.size());
  static constexpr std::size_t deepest = 128;

  /// Work whose purpose shows only in the next phase.
  struct Undecided {
    Tick building = 0;
    Tick computing = 0;
    Tick waiting = 0;
    Tick loading = 0;
  };

  Share top() const { return scopes_[std::min(depth_, deepest - 1)]; }
  void push(Share share);
  void show();
  /// Charges the time since the last event.
  [[gnu::noinline]] void catch_up();
  void catch_up_at(Tick now) {
    if (depth_ != 0 || now - last_ > longest_usual_[stage_]) [[unlikely]]
      return catch_up();
    undivided_[stage_] += now - std::exchange(last_, now);
  }
  bool has_undecided() const {
    return (undecided_.building | undecided_.computing | undecided_.waiting | undecided_.loading) !=
           0;
  }
  void begin_stage_at(Share stage, Tick now) {
    catch_up_at(now);
    if (has_undecided()) [[unlikely]]
      decide(stage);
    stage_ = stage;
    has_noted_own_code_ = false;
  }
  void show_as(Share share) {
    std::atomic_ref(*shown_.load(std::memory_order_relaxed))
        .store((evaluated_ << 8) | static_cast<std::uint64_t>(share), std::memory_order_relaxed);
  }
  void return_to_program();
  Tick without_hooks(Tick begin, Tick now);
  /// Adds time that was spent outside all scopes.
  void book(Share stage, Share share, Tick ticks);
  Tick slack_of(Share stage) const;
  void divide(const Shares<Tick>& undivided, Shares<Tick>& totals) const;
  void charge_program(Tick begin, Tick end);
  void charge_operator(Tick ticks);
  void decide(Share next);
  void note_own_code();
  Tick take_own_code();

  ThreadClock& clock_;
  const Tick glue_;
  std::uint64_t own_word_ = static_cast<std::uint64_t>(Share::other);
  std::atomic<std::uint64_t*> shown_{&own_word_};
  std::uint64_t evaluated_ = 0;
  Tick last_ = 0;
  Tick own_waits_ = 0;
  std::size_t depth_ = 0;
  /// The last phase, or `optimizer` between steps.
  Share stage_ = Share::optimizer;
  /// After a wait, so many more edges read the thread's clock, as in a full step.
  int edges_after_wait_ = 0;
  bool is_light_ = false;
  bool is_beside_update_ = false;  // as in zero_grad, which light steps do not see
  bool is_in_operator_ = false;
  bool is_data_marked_ = false;
  bool has_noted_own_code_ = false;
  Operator operator_ = Operator::computes;
  bool operator_records_gradients_ = false;
  Undecided undecided_;
  Tick other_when_noted_ = 0;
  Tick undivided_when_noted_ = 0;
  Shares<Tick> totals_;
  // These are by stage.
  Shares<Tick> undivided_;
  Shares<Tick> longest_usual_;
  /// Of the light steps that have ended.
  Shares<Tick> light_totals_;
  Shares<Tick> light_undivided_;
  std::array<Share, deepest> scopes_{program};

  Tick (*take_hook_time_)(Tick now) = nullptr;
  Tick in_hooks_ = 0;
  Tick hook_time_ = 0;  // that no stretch has been long enough for yet
  std::array<Shares<Tick>, share_names.size()> booked_{};  // in this step
  std::array<Division, share_names.size()> divisions_{};
};

}  // namespace looptap::infer
