// Tells a run what its loop does, from the program's calls of LibTorch. Whatever the program says
// itself, with steps, phases or a logged loss, takes the place of what would be inferred.
#pragma once

#include "torch/infer/device_waits.hpp"
#include "torch/infer/scripted_modules.hpp"
#include "torch/infer/shown_calls.hpp"
#include "torch/infer/steps.hpp"
#include "torch/infer/time_shares.hpp"

namespace looptap::infer {

/// Holds the parts that infer the loop, which observer.cpp feeds with LibTorch's calls.
///
/// It belongs to the loop's thread: the one that last began a step, or if steps are inferred, the
/// one that LoopThread chooses. The calls of all others only pass through.
class InferredLoop : public std::enable_shared_from_this<InferredLoop> {
 public:
  /// The loop, or null. While it lives, no other thread takes the loop over.
  class [[nodiscard]] Held {
   public:
    Held() = default;
    explicit Held(InferredLoop& loop) : loop_(&loop) { ++loop.holds_; }
    Held(Held&& other) noexcept : loop_(std::exchange(other.loop_, nullptr)) {}
    Held& operator=(Held&& other) noexcept {
      std::swap(loop_, other.loop_);
      return *this;
    }
    [[gnu::always_inline]] ~Held() {
      if (loop_ != nullptr && --loop_->holds_ == 0 && loop_->depth == 0)
        loop_->thread_.leave_call();
    }

    explicit operator bool() const { return loop_ != nullptr; }
    InferredLoop* operator->() const { return loop_; }
    InferredLoop& operator*() const { return *loop_; }

   private:
    InferredLoop* loop_ = nullptr;
  };

  static bool is_loop_thread() { return mine != nullptr && mine->thread_.is_this_thread(); }
  /// For a quick look, which tells whether a call is worth following. Null on any other thread.
  static const InferredLoop* peek() { return is_loop_thread() ? mine : nullptr; }
  /// The loop, inside a call that has raised its `depth`.
  static Held of_running_call() { return Held(*mine); }
  /// Null on any other thread, and inside a callback.
  [[gnu::always_inline]] static Held of_this_thread() {
    if (mine == nullptr || !mine->thread_.enter_call()) return {};
    Held loop(*mine);
    return loop->split.is_aside() ? Held() : std::move(loop);
  }
  /// The same, for a call that may make this thread the loop's.
  static Held of_training_thread(TrainingCall call);
  /// The loop, if the program's own code on its thread is making a call that only training makes.
  static Held of_training_call(TrainingCall call);
  /// The loop, if its steps are calls of a model, and this call makes it pass to this thread.
  static Held of_calling_thread(const void* module, bridge::IsTraining is_training);
  /// What the calling thread's operator is for; `other` unless it is the loop's.
  static Share share_of_this_thread() {
    if (!is_loop_thread()) return Share::other;
    const TimeSplit& split = mine->split;
    return split.is_in_program() && split.is_in_evaluation() ? Share::eval
                                                             : split.current_operator();
  }
  /// Whether a run is waiting for some thread to begin training.
  static bool is_unclaimed();

  static std::shared_ptr<InferredLoop> attach(Run& run, WatchList& watched);
  InferredLoop(Run& run, WatchList& watched);

  void begin_step();
  void end_step();
  /// Why its steps cannot be light just now, or null.
  const char* obstacle_to_light_steps() const;
  void note_step_begun() { thread_.note(LoopThread::Stage::begun); }
  /// Returns what the user should know, or "".
  std::string close(bool has_finished);

  /// Whether the thread is in the program's own code, and not inside a call that is being followed.
  bool is_in_program() const { return depth == 0; }
  /// Whether it is in the program's own code, or in an operator that this code has called.
  bool is_outermost() const { return depth == (is_in_operator ? 1 : 0); }

 private:
  void keep_for_this_thread();
  void stop_waiting_for_threads();
  void see_captured_update();

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local InferredLoop* mine =
      nullptr;

  // Every followed call reads these and the next three, so they lie side by side.
  LoopThread thread_;
  int holds_ = 0;
  bool has_captured_update_ = false;

 public:
  int depth = 0;  ///< of the followed calls that the thread is in
  bool is_in_operator = false;
  TimeSplit& split;
  Run& run;
  bridge::RunBridge& session;
  WatchList& watched;

  TimeShares shares{split, session.position()};
  OwnModules own_modules{run};
  ScriptedModules scripted_modules;
  DeviceWaits waits{run, is_loop_thread};
  Steps steps{run, thread_, watched, own_modules};
  ShownCalls calls{session, watched};
};

/// While it lives, what LibTorch does is part of a call that is being followed.
class Inside {
 public:
  explicit Inside(InferredLoop& loop, int depth = 1)
      : loop_(loop), before_(std::exchange(loop.depth, depth)) {}
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;
  ~Inside() { loop_.depth = before_; }

 private:
  InferredLoop& loop_;
  int before_;
};

}  // namespace looptap::infer
