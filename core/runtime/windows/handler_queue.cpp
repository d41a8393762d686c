#include "runtime/windows/handler_queue.hpp"

#include <algorithm>
#include <utility>

namespace looptap::runtime {
namespace {

using record::Raw;

std::size_t bytes_of(const Message& message) {
  if (const auto* added = std::get_if<Added>(&message)) return sizeof(Message) + (*added)->bytes();
  const auto* batch = std::get_if<Batch>(&message);
  return sizeof(Message) + (batch != nullptr ? batch->slice.records.size_bytes() : 0);
}

bool is_record(const Raw& raw) { return raw.tag.kind != record::arg_kind; }

Batch metrics_of(const Batch& batch) {
  const std::span<const Raw> all = batch.slice.records;
  std::vector<Raw> metrics;
  for (std::size_t i = 1; i < all.size(); ++i) {
    if (all[i].tag.kind == LOOPTAP_METRIC_RECORD)
      metrics.insert(metrics.end(), {all[i - 1], all[i]});
  }
  return {batch.slice.with(std::move(metrics)), batch.until, batch.predates_window};
}

}  // namespace

Recipients::~Recipients() {
  for (const auto& handler : handlers) handler->source_done(window);
}

void HandlerQueue::enqueue(Message message) {
  bytes_ += bytes_of(message);
  if (state_ == State::held) {
    held_.push_back(std::move(message));
  } else {
    ready_.push_back(std::move(message));
  }
}

std::int64_t HandlerQueue::count_in_window(const Batch& batch) const {
  return std::ranges::count_if(batch.slice.records, [&](const Raw& raw) {
    return is_record(raw) && batch.includes(raw, window_begin_);
  });
}

void HandlerQueue::open(const WindowOpen& message) {
  const std::scoped_lock lock(mutex_);
  if (is_off()) return;
  window_begin_ = message.clock.tick;
  dropped_in_window_ = 0;
  state_ = blocks_ || bytes_ < limit_ + reserve_bytes ? State::held : State::refused;
  if (state_ == State::held) enqueue(message);
}

void HandlerQueue::confirm(const WindowEdge& edge) {
  const std::scoped_lock lock(mutex_);
  if (state_ != State::held) return;
  static_cast<WindowEdge&>(std::get<WindowOpen>(held_.front())) = edge;
  std::ranges::move(held_, std::back_inserter(ready_));
  has_work_.notify_all();
  held_.clear();
  state_ = State::open;
}

void HandlerQueue::cancel() {
  const std::scoped_lock lock(mutex_);
  for (const Message& message : held_) bytes_ -= bytes_of(message);
  held_.clear();
  dropped_in_window_ = 0;
  state_ = State::closed;
}

void HandlerQueue::change(ActionChange message) {
  const std::scoped_lock lock(mutex_);
  const bool has_room = blocks_ || bytes_ < limit_ + reserve_bytes;
  if (has_room && (state_ == State::held || state_ == State::open)) enqueue(message);
}

void HandlerQueue::push(const Batch& batch) {
  const std::scoped_lock lock(mutex_);
  if (state_ == State::closed || limit_ == 0) return;
  const bool accepts = state_ != State::refused;
  if (accepts && (bytes_ < limit_ || (blocks_ && state_ == State::open))) {
    enqueue(batch);
  } else {
    dropped_in_window_ += count_in_window(batch);
    if (!accepts || bytes_ >= limit_ + reserve_bytes) return;
    Batch metrics = metrics_of(batch);
    dropped_in_window_ -= count_in_window(metrics);
    if (!metrics.slice.records.empty()) enqueue(std::move(metrics));
  }
  if (state_ == State::open) has_work_.notify_all();
}

void HandlerQueue::push(const Added& records) {
  const std::scoped_lock lock(mutex_);
  if (state_ != State::open) return;
  if (bytes_ >= limit_ && !blocks_)
    return void(dropped_in_window_ += std::ssize(records->records()));
  enqueue(records);
  has_work_.notify_all();
}

void HandlerQueue::close(WindowClose message, int sources) {
  const std::scoped_lock lock(mutex_);
  const State state = std::exchange(state_, State::closed);
  message.window.dropped += dropped_in_window_;
  losses_.records += std::exchange(dropped_in_window_, 0);
  if (state == State::refused) ++losses_.windows;
  if (state != State::open) return;
  if (sources > 0) awaited_[message.window.index].sources = sources;
  enqueue(std::move(message));
  has_work_.notify_all();
}

void HandlerQueue::post(HandlerTask task) {
  const std::scoped_lock lock(mutex_);
  if (is_off() || finished_) return;
  bytes_ += bytes_of(ready_.emplace_back(std::move(task)));  // even while a window is held back
  has_work_.notify_all();
}

void HandlerQueue::wait_for_room() {
  if (!blocking_) return;
  std::unique_lock lock(mutex_);
  const auto may_go_on = [&] { return bytes_ < limit_ || ready_.empty() || finished_ || !blocks_; };
  for (std::int64_t taken = taken_; !has_room_.wait_for(lock, blocking_->timeout, may_go_on);) {
    if (std::exchange(taken, taken_) != taken_) continue;
    blocks_ = false;
    has_room_.notify_all();
    lock.unlock();
    blocking_->on_stuck();
    return;
  }
  has_room_.notify_one();  // each wakes the next: waking all at every pop is quadratic in threads
}

void HandlerQueue::finish() {
  const std::scoped_lock lock(mutex_);
  finished_ = true;
  has_work_.notify_all();
  has_room_.notify_all();
}

void HandlerQueue::add(std::int64_t window, std::shared_ptr<const RecordStore> records) {
  const std::scoped_lock lock(mutex_);
  const auto awaited = awaited_.find(window);
  // The handler may be idle, waiting for just these, while later windows fill its queue.
  if (awaited != awaited_.end() && (blocks_ || bytes_ < limit_ || awaited == awaited_.begin())) {
    bytes_ += records->bytes();
    awaited->second.additions.push_back(std::move(records));
    return;
  }
  losses_.records += std::ssize(records->records());
  if (awaited != awaited_.end()) awaited->second.dropped += std::ssize(records->records());
}

void HandlerQueue::source_done(std::int64_t window) {
  const std::scoped_lock lock(mutex_);
  const auto awaited = awaited_.find(window);
  if (awaited != awaited_.end()) {
    --awaited->second.sources;
    has_work_.notify_all();
  } else {
    source_is_late_ = false;  // it has come back to a window that we gave up on
  }
}

std::optional<Message> HandlerQueue::pop() {
  std::unique_lock lock(mutex_);
  has_work_.wait(lock, [&] { return !ready_.empty() || finished_ || is_off(); });
  if (ready_.empty()) return std::nullopt;
  std::optional<Message> message = std::move(ready_.front());
  ready_.pop_front();
  ++taken_;
  blocks_ = blocking_.has_value();
  bytes_ -= bytes_of(*message);
  if (ready_.empty()) {
    has_room_.notify_all();
  } else {
    has_room_.notify_one();
  }
  return message;
}

Additions HandlerQueue::await_additions(looptap_window& window,
                                        std::chrono::duration<double> timeout) {
  std::unique_lock lock(mutex_);
  const auto complete = [&] {
    const auto awaited = awaited_.find(window.index);
    return awaited == awaited_.end() || awaited->second.sources == 0;
  };
  // A source that hangs costs the handlers one wait, and not one for each window.
  if (!source_is_late_) source_is_late_ = !has_work_.wait_for(lock, timeout, complete);
  auto awaited = awaited_.extract(window.index);
  if (awaited.empty()) return {};
  window.dropped += awaited.mapped().dropped;
  for (const auto& store : awaited.mapped().additions) bytes_ -= store->bytes();
  return std::move(awaited.mapped().additions);
}

void HandlerQueue::wait_until_finished() {
  std::unique_lock lock(mutex_);
  has_work_.wait(lock, [&] { return finished_; });
}

void HandlerQueue::switch_off() {
  std::deque<Message> lost;  // outlives the lock: its recipients lock other queues
  const std::scoped_lock lock(mutex_);
  off_ = true;
  lost.swap(ready_);
  for (const Message& message : lost) {
    if (std::holds_alternative<WindowClose>(message)) ++losses_.windows;
    if (const auto* batch = std::get_if<Batch>(&message)) {
      losses_.records += std::ranges::count_if(batch->slice.records, is_record);
    }
  }
  losses_.records += std::exchange(dropped_in_window_, 0);
  held_.clear();
  awaited_.clear();
  bytes_ = 0;
  state_ = State::closed;
  has_work_.notify_all();
  has_room_.notify_all();
}

Losses HandlerQueue::losses() const {
  const std::scoped_lock lock(mutex_);
  return losses_;
}

}  // namespace looptap::runtime
