#include <looptap/run/scopes.hpp>
#include <utility>

#include "runtime/loop/loop.hpp"

namespace looptap {

using runtime::Outcome;

Scope::Scope(runtime::Loop& loop, std::uint64_t id)
    : loop_(&loop), id_(id), exceptions_(std::uncaught_exceptions()) {}

Scope::Scope(Scope&& other) noexcept
    : loop_(std::exchange(other.loop_, nullptr)),
      id_(other.id_),
      exceptions_(other.exceptions_),
      span_(std::move(other.span_)) {}

Scope::~Scope() {
  if (loop_ == nullptr) return;
  const bool unwinding = std::uncaught_exceptions() > exceptions_;
  loop_->end_quietly(id_, unwinding ? Outcome::unfinished : Outcome::finished);
}

void Scope::end() { end_then({}); }

void Scope::end_then(const std::function<void()>& before_checkpoint) {
  span_.end();
  if (loop_ != nullptr)
    std::exchange(loop_, nullptr)->end(id_, Outcome::finished, &before_checkpoint);
}

void Step::count(std::int64_t samples, std::int64_t tokens) {
  if (loop_ == nullptr) throw Error("count() was called on a step that has ended");
  loop_->count(id_, samples, tokens);
}

void Epoch::pause() {
  if (loop_ != nullptr) std::exchange(loop_, nullptr)->end(id_, Outcome::unfinished);
}

}  // namespace looptap
