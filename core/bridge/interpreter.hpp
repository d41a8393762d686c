// What the core asks of an interpreter whose script runs the loop.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <looptap/run/error.hpp>
#include <span>
#include <string>

namespace looptap::bridge {

class State;

struct Interpreter {
  const char* language;
  /// Any address in its machine code. On a stack, the script's frames replace all from there on.
  std::uintptr_t code;
  /// The calling thread's frames, innermost first, as stacks::add_script_frame has numbered them.
  /// It is safe in a signal handler if it is told that the thread `is_interrupted`.
  std::size_t (*capture)(std::span<std::uintptr_t> frames, bool is_interrupted) noexcept;
  std::size_t (*capture_thread)(pid_t thread, std::span<std::uintptr_t> frames) noexcept;
  /// Lets the script's other threads run. Null if this thread was not holding them back.
  void* (*unlock)();
  void (*relock)(void* unlocked);
  /// Whether a model has been seen to have sharded parameters.
  bool (*has_shards)() noexcept;
  /// Where the object of a sharded tensor keeps this rank's part; null for any other object. It
  /// does not need the interpreter's lock.
  void* const* (*shard_of)(void* object) noexcept;
  /// The script's, for checkpoints.
  State* state;
  /// Passes a request to a plugin that runs in the script, and returns its reply. Both are JSON.
  std::string (*call_plugin)(const std::string& request);
  /// For LOOPTAP_FUSED_UPDATES, since a script's optimizers are not LibTorch's.
  bool (*can_fuse_updates)();
  void (*fuse_updates)(bool is_on);
};

/// `interpreter` must be static.
LOOPTAP_API void declare(const Interpreter& interpreter);
/// Null in a compiled program. Safe in a signal handler.
LOOPTAP_API const Interpreter* interpreter() noexcept;

/// For work that may wait for another thread, which may in turn be waiting for the interpreter.
class InterpreterUnlocked {
 public:
  InterpreterUnlocked() : unlocked_(interpreter() != nullptr ? interpreter()->unlock() : nullptr) {}
  InterpreterUnlocked(const InterpreterUnlocked&) = delete;
  InterpreterUnlocked& operator=(const InterpreterUnlocked&) = delete;
  ~InterpreterUnlocked() {
    if (unlocked_ != nullptr) interpreter()->relock(unlocked_);
  }

 private:
  void* unlocked_;
};

}  // namespace looptap::bridge
