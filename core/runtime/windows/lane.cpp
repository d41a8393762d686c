#include "runtime/windows/lane.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "support/system/thread_id.hpp"

namespace looptap::runtime {

void Lane::follow(std::shared_ptr<registry::Instance> schedule, std::int64_t first_step) {
  schedule_ = std::move(schedule);
  first_step_ = first_step;
  failure_.clear();
}

void Lane::add(std::shared_ptr<HandlerQueue> queue, bool is_source) {
  queues_.insert(
      is_source ? queues_.end() : queues_.begin() + static_cast<std::ptrdiff_t>(handler_count_++),
      std::move(queue));
}

void Lane::remove(const std::shared_ptr<HandlerQueue>& queue) {
  handler_count_ -= std::ranges::count(handlers(), queue);
  std::erase(queues_, queue);
}

std::uint8_t Lane::wanted() const {
  const bool nobody =
      action_ == LOOPTAP_SKIP || std::ranges::all_of(queues_, &HandlerQueue::is_off);
  return nobody ? std::uint8_t{LOOPTAP_SKIP} : action_;
}

std::uint8_t Lane::ask(Position position) {
  if (const std::int64_t step = position.batch - first_step_; step >= 0) {
    if (step < steps_once_)
      return step + 1 < steps_once_ ? LOOPTAP_ACTIVE : LOOPTAP_ACTIVE_AND_SAVE;
    position.first_batch = std::max(position.first_batch, first_step_);
  }
  if (!schedule_ || !failure_.empty()) return LOOPTAP_SKIP;
  std::uint32_t action = LOOPTAP_SKIP;
  const auto failure = schedule_->call(schedule_->functions().action, &position, &action);
  if (!failure && (action <= LOOPTAP_ACTIVE || action == LOOPTAP_ACTIVE_AND_SAVE)) {
    return static_cast<std::uint8_t>(action);
  }
  failure_ = fmt::format("{} failed at step {} and was switched off: {}",
                         schedule_->entry().title(), position.batch,
                         failure ? failure->message : fmt::format("{} is no action", action));
  schedule_->log->write(LOOPTAP_LOG_ERROR, failure_);
  return LOOPTAP_SKIP;
}

void Lane::limit(Horizon& horizon, Position position) {
  Horizon own{INT64_MAX};
  if (position.batch < first_step_) {
    own.batch = first_step_;
  } else if (schedule_ && failure_.empty()) {
    position.first_batch = std::max(position.first_batch, first_step_);
    own.batch = 0;
    if (schedule_->call(schedule_->functions().skips_until, &position, &own.batch, &own.total_wct))
      own.batch = 0;
  }
  horizon = {std::min(horizon.batch, own.batch), std::min(horizon.total_wct, own.total_wct)};
}

std::shared_ptr<LateRecords> Lane::late_records() {
  if (state_ != State::open || handlers().empty()) return nullptr;
  if (!late_)
    late_ =
        std::make_shared<LateRecords>(clock_, std::vector(handlers().begin(), handlers().end()));
  return late_;
}

bool Lane::begin_step(const Position& position) {
  if (state_ != State::awaiting_step) return false;
  state_ = State::open;
  edge_.position = position;
  edge_.window.index = windows_++;
  edge_.window.first_batch = position.batch;
  edge_.window.loop_thread = this_thread_id();
  for (const auto& queue : queues_) queue->confirm(edge_);
  return true;
}

void Lane::end_step(const Position& position) {
  if (state_ != State::open) return;
  ++(action_ == LOOPTAP_WARMUP ? edge_.window.warmup_steps : edge_.window.active_steps);
  edge_.position = position;
  save_due_ = action_ == LOOPTAP_ACTIVE_AND_SAVE;
}

void Lane::plan(Edge edge, const Position& position) {
  next_ = LOOPTAP_SKIP;
  if (edge == Edge::next_step) next_ = ask(position);
  if (edge == Edge::last_step && !save_due_) next_ = action_;
  closes_ = state_ == State::open && (save_due_ || next_ == LOOPTAP_SKIP);
  opens_ = next_ != LOOPTAP_SKIP && (closes_ || state_ == State::closed);
  if (!closes_) return;
  edge_.window.reason = edge == Edge::end_of_epoch ? "epoch_end" : "schedule";
  if (edge == Edge::request) edge_.window.reason = "request";
  if (edge == Edge::end_of_run) edge_.window.reason = "run_end";
}

void Lane::cross(const record::Cut& cut, const record::Clock& clock, std::int64_t recorder_drops) {
  if (!closes_ && state_ != State::closed) {
    for (const auto& queue : queues_) {
      for (const record::Slice& slice : cut.finished) queue->push({slice});
      if (next_ == LOOPTAP_SKIP) {
        queue->cancel();  // the step that it opened for never came
      } else if (next_ != action_) {
        queue->change({record::now(), next_});
      }
    }
  }
  if (closes_) close(cut, recorder_drops - drops_before_);
  action_ = next_;
  save_due_ = false;
  if (action_ == LOOPTAP_SKIP) state_ = State::closed;
  if (opens_) {
    drops_before_ = recorder_drops;
    open(cut, clock);
  }
}

void Lane::open(const record::Cut& cut, const record::Clock& clock) {
  state_ = State::awaiting_step;
  edge_.window = {};
  edge_.window.size = sizeof(looptap_window);
  edge_.window.reason = "";
  if (queues_.empty()) return;
  clock_ = clock.map_at(cut.tick);
  clock_.ns = std::max(clock_.ns, last_end_ns_);  // so that windows never overlap
  edge_.window.begin_ns = clock_.ns;
  for (const auto& queue : queues_) {
    queue->open({edge_, clock_, action_});
    for (const record::Slice& slice : cut.finished) queue->push({slice, never, true});
  }
}

void Lane::close(const record::Cut& cut, std::int64_t dropped) {
  last_end_ns_ = edge_.window.end_ns = clock_.to_ns(cut.tick);
  edge_.window.dropped = dropped;
  // It is released last, since that tells the handlers to wait no longer.
  const std::shared_ptr<LateRecords> late = std::exchange(late_, nullptr);
  if (late) late->once_closed = std::make_unique<Recipients>(edge_.window.index, late->handlers);
  const auto sources = static_cast<int>(queues_.size() - handler_count_) + (late ? 1 : 0);
  for (std::size_t i = 0; i < queues_.size(); ++i) {
    HandlerQueue& queue = *queues_[i];
    for (const record::Slice& slice : cut.finished) queue.push({slice, cut.tick});
    for (const record::Slice& slice : cut.open) queue.push({slice, cut.tick});
    if (i < handler_count_) {
      queue.close({edge_, nullptr}, sources);
      continue;
    }
    queue.close({edge_, std::make_shared<const Recipients>(
                            edge_.window.index, std::vector(handlers().begin(), handlers().end()))},
                0);
  }
}

}  // namespace looptap::runtime
