// What a binding may ask of a run beyond the public API. looptap::torch and the preloaded library
// are bindings. It mentions nothing of LibTorch, so a binding for another language can use it too.
#pragma once

#include <looptap/run/run.hpp>

#include "bridge/framework.hpp"

namespace looptap::bridge {

/// The keys of the config that the core leaves to the binding.
struct BindingSettings {
  bool is_idle = true;  ///< no plugin is on, so nothing will ever look at the models
  bool module_spans = false;
  std::optional<std::int64_t> step_optimizer{};
};

/// bridge::of(run) gives it. For the loop's thread, unless stated.
class RunBridge {
 public:
  /// Any thread.
  virtual const BindingSettings& settings() const = 0;
  /// Logs one of looptap's own messages. Any thread.
  virtual void log(LogLevel level, std::string_view message) = 0;
  /// What the program watches. It is made at first use, by LibTorch::make_watched.
  virtual Watched& watched() = 0;

  /// Runs `action` now; or inside a step, once that step has ended without an error.
  virtual void between_steps(std::function<void()> action) = 0;
  /// Calls `load` between the load events, and resumes at the position that it returns.
  virtual void restore(const std::function<Resumed()>& load) = 0;
  /// Ends the open step without counting it, for a binding that infers steps and guessed wrongly.
  virtual void discard_step() = 0;
  /// Closes the run as its destructor would: a guard's error is printed, and fails the process.
  virtual void finish() noexcept = 0;
  /// Closes the run as an exception would: open scopes stay unfinished.
  virtual void abandon() noexcept = 0;
  /// When the process exits, `close` is called to close the run. That is on the loop's thread,
  /// unless another thread exits and the loop does not come to a step's edge in time.
  virtual void close_at_exit_with(std::function<void()> close) = 0;

 protected:
  ~RunBridge() = default;
};

/// Closes every run. A library that is loaded before the C library must call it from its own
/// exit().
LOOPTAP_API void before_exit(int status) noexcept;

}  // namespace looptap::bridge
