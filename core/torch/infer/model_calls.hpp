// Takes the calls of a model for steps, in a program that has not been seen to train.
#pragma once

#include "bridge/run_bridge.hpp"
#include "torch/infer/program.hpp"

namespace looptap::infer {

/// It belongs to the loop's thread, except where stated.
///
/// The call of a C++ class of the program's own cannot be seen. It is taken to begin with the
/// built-in module that began the last call, its lead, and to end where that call did.
class ModelCalls {
 public:
  ModelCalls(bridge::RunBridge& bridge, std::function<void()> open_step)
      : bridge_(bridge), open_step_(std::move(open_step)) {}

  /// From now on, calls may become steps.
  void allow() { state_ = State::undecided; }
  /// Any thread.
  bool may_count() const { return state_.load(std::memory_order_relaxed) != State::off; }
  bool is_counting() const { return state_.load(std::memory_order_relaxed) == State::counting; }

  /// For another thread, whose own code calls a module: whether the loop should pass to it.
  bool wants_thread(const void* module, bridge::IsTraining is_training, bool is_unclaimed);
  /// That thread could not have it, since the loop's was inside a call.
  void count_elsewhere() { elsewhere_ += is_counting() ? 1 : 0; }
  /// The program's own code calls a module. Returns whether calls are steps.
  bool begin_module(const void* module, bridge::IsTraining is_training);
  /// A call ends only after the marked modules around it, so that their spans lie inside its step.
  void begin_marked_module() { ++marked_; }
  void end_module(bool is_marked) noexcept;
  /// The program trains, so its calls were no steps.
  void stop();
  /// Ends the last call. Returns what the user should know, or "".
  std::string close(std::int64_t models);

 private:
  enum class State : std::uint8_t { off, undecided, counting };
  /// How the calls that begin with one lead have ended.
  struct Ending {
    const void* module = nullptr;
    std::int64_t modules = 0;
    bool varies = false;
  };

  bool is_convincing(const void* module, bridge::IsTraining is_training);
  void begin_call(const void* module, const void* model);
  void end_call();

  bridge::RunBridge& bridge_;
  std::function<void()> open_step_;
  Program& program_ = Program::observe();

  std::atomic<State> state_{State::off};
  std::atomic<const void*> lead_{nullptr};
  std::atomic<std::int64_t> uncounted_{0};  // calls before the first step
  std::atomic<std::int64_t> calls_{0};
  std::atomic<std::int64_t> elsewhere_{0};  // on other threads
  std::atomic<std::int64_t> elsewhere_in_a_row_{0};

  const void* model_ = nullptr;  // of the latest call; null if its modules are in none
  Ending latest_;
  std::unordered_map<const void*, Ending> endings_;  // by lead
  int marked_ = 0;
  bool is_in_module_ = false;
  bool is_whole_ = false;
  bool has_parts_ = false;
  bool is_open_ = false;
  Tick returned_at_ = 0;
};

}  // namespace looptap::infer
