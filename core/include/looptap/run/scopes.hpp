// The scopes that give a loop its shape. They belong to the loop's thread.
#pragma once

#include <cstdint>
#include <functional>
#include <looptap/run/error.hpp>
#include <looptap/run/span.hpp>
#include <utility>

namespace looptap {

namespace runtime {
class Loop;
}

/// Each phase is a span and a pair of events; docs/loop.md lists them.
enum class Phase : std::uint8_t {
  fit,          ///< a stretch of training; the first step opens one if none is open
  iteration,    ///< a group of epochs
  load,         ///< restoring saved state
  data,         ///< waiting for a batch
  train_batch,  ///< all the microbatches of a step
  forward,
  loss,
  backward,
  optimizer,
  eval,     ///< steps inside it are evaluation steps, and count apart
  predict,  ///< likewise
};

/// Ends when it is destroyed, after any scope that is still open inside it.
class [[nodiscard]] LOOPTAP_API Scope {
 public:
  Scope(Scope&& other) noexcept;
  Scope& operator=(Scope&&) = delete;
  /// Never throws: a guard's error is raised by the next step() or close().
  ~Scope();

  /// Ends it now, and throws if a guard objects.
  void end();

 protected:
  Scope(runtime::Loop& loop, std::uint64_t id);
  void end_then(const std::function<void()>& before_checkpoint);

 private:
  friend class Run;
  friend class Step;
  friend class Epoch;

  explicit Scope(Span span) : span_(std::move(span)) {}

  runtime::Loop* loop_ = nullptr;
  std::uint64_t id_ = 0;
  int exceptions_ = 0;
  Span span_;  // on another thread, a phase is only this span
};

class [[nodiscard]] LOOPTAP_API Step : public Scope {
 public:
  /// Adds to the position's `sample` and `token` counters when the step ends.
  void count(std::int64_t samples, std::int64_t tokens = 0);

  using Scope::end;
  /// Ends it, calling `evaluate` between batch_end and batch_checkpoint.
  void end(const std::function<void()>& evaluate) { end_then(evaluate); }

 private:
  friend class Run;
  using Scope::Scope;
};

class [[nodiscard]] LOOPTAP_API Epoch : public Scope {
 public:
  /// Leaves the epoch unfinished, so that the next Run::epoch carries on with it.
  void pause();

  using Scope::end;
  /// Ends it, calling `evaluate` between epoch_end and epoch_checkpoint.
  void end(const std::function<void()>& evaluate) { end_then(evaluate); }

 private:
  friend class Run;
  using Scope::Scope;
};

}  // namespace looptap
