// Which thread runs an inferred loop. A program may train on one thread and then on another, so the
// loop passes to a thread that trains, but never while its last thread is inside a followed call.
#pragma once

#include <atomic>
#include <cstdint>

namespace looptap::infer {

/// A call that only the loop makes. `model` is for a program whose steps are calls of a model.
enum class TrainingCall : std::uint8_t { forward, backward, update, model };

/// Any thread may use it, except where stated.
class LoopThread {
 public:
  /// How far the open step has come.
  enum class Stage : std::uint8_t { between_steps, begun, has_gradients };

  bool is_this_thread() const { return (owner_.load(relaxed) & ~in_call) == this_thread(); }
  /// If this thread is the loop's, it stays so until leave_call().
  [[gnu::always_inline]] bool enter_call() {
    std::uintptr_t owner = owner_.load(relaxed);
    return owner == (this_thread() | in_call) ||
           (owner == this_thread() &&
            owner_.compare_exchange_strong(owner, owner | in_call, std::memory_order_acquire));
  }
  [[gnu::always_inline]] void leave_call() {
    if (is_pinned_.load(relaxed)) return;
    std::uintptr_t owner = this_thread() | in_call;
    owner_.compare_exchange_strong(owner, this_thread(), std::memory_order_release);
  }

  /// For a step that the program marks: it says which thread is the loop's, and no other takes it.
  void pin() {
    is_pinned_.store(true, relaxed);
    owner_.store(this_thread() | in_call, relaxed);
  }
  /// From now on, no thread is the loop's.
  void close() {
    is_pinned_ = true;
    owner_ = in_call;
  }
  /// The calling thread is ending. Returns whether the loop now has none.
  bool give_up() {
    std::uintptr_t owner = this_thread();
    return owner_.compare_exchange_strong(owner, 0, std::memory_order_release);
  }

  /// Whether this thread has become the loop's, as after enter_call(). An update that is refused is
  /// counted for take_other_updates().
  bool take(TrainingCall call) {
    if (is_pinned_.load(relaxed)) return false;
    std::uintptr_t owner = owner_.load(relaxed);
    const bool is_taken =
        (owner == 0 || ((owner & in_call) == 0 && should_take(call))) &&
        owner_.compare_exchange_strong(owner, this_thread() | in_call, std::memory_order_acquire);
    if (is_taken) owner_updates_.store(has_updated, relaxed);
    if (!is_taken && call == TrainingCall::update) {
      has_updated = true;
      ++other_updates_;
      steps_alone_.store(0, relaxed);
    }
    return is_taken;
  }
  static bool has_this_thread_updated() { return has_updated; }

  // ---- For the loop's thread ----

  void note(Stage stage) { stage_.store(stage, relaxed); }
  void note_update() { owner_updates_.store(has_updated = true, relaxed); }
  /// Whether other threads have lately been training at the same time.
  bool has_company() const {
    return other_updates_.load(relaxed) > 0 || steps_alone_.load(relaxed) < settled;
  }
  /// Call it as a step ends. Returns the updates that other threads have made meanwhile.
  std::int64_t take_other_updates() {
    if (other_updates_.load(relaxed) > 0) return other_updates_.exchange(0);
    steps_alone_.store(steps_alone_.load(relaxed) + 1, relaxed);
    return 0;
  }

 private:
  static constexpr auto relaxed = std::memory_order_relaxed;
  static constexpr std::uintptr_t in_call = 1;
  /// After this many steps of one thread alone, it is taken that the others have stopped training.
  static constexpr std::int64_t settled = 16;

  bool should_take(TrainingCall call) const {
    if (call == TrainingCall::model) return true;
    if (other_updates_.load(relaxed) >= settled) return call != TrainingCall::forward;
    const bool updates = owner_updates_.load(relaxed);
    // Threads that train at the same time would pass the loop to and fro, and mix up their steps.
    if (updates && steps_alone_.load(relaxed) < settled) return false;
    const Stage stage = stage_.load(relaxed);
    if (call == TrainingCall::forward) return has_updated && stage == Stage::between_steps;
    // One thread may compute the gradients that another applies.
    return stage != Stage::has_gradients || (call == TrainingCall::update && !updates);
  }
  static std::uintptr_t this_thread() { return reinterpret_cast<std::uintptr_t>(&has_updated); }

  alignas(2)
      [[gnu::tls_model("initial-exec")]] static inline constinit thread_local bool has_updated =
          false;

  std::atomic<std::uintptr_t> owner_{0};  // this_thread() of the loop's thread, and `in_call`
  std::atomic<bool> is_pinned_{false};
  std::atomic<Stage> stage_{Stage::between_steps};
  std::atomic<bool> owner_updates_{false};
  std::atomic<std::int64_t> other_updates_{0};
  std::atomic<std::int64_t> steps_alone_{settled};
};

}  // namespace looptap::infer
