// The bounded queue between the recording threads and one trace handler.
#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <looptap/plugin/threads.hpp>
#include <looptap/plugin/traces/record_store.hpp>
#include <map>
#include <mutex>
#include <optional>

#include "runtime/windows/messages.hpp"

namespace looptap::runtime {

using Additions = std::vector<std::shared_ptr<const RecordStore>>;

struct Losses {
  std::int64_t records = 0;
  std::int64_t windows = 0;
};

class HandlerQueue {
 public:
  /// Extra room beyond the limit, kept for window edges and metrics.
  static constexpr std::size_t reserve_bytes = std::size_t{4} << 20;

  /// For `when_full: block`.
  struct Blocking {
    /// If the handler takes nothing for this long, the queue drops records until it takes one.
    std::chrono::duration<double> timeout;
    std::function<void()> on_stuck;
  };

  /// With a limit of 0, it carries only window edges.
  HandlerQueue(std::size_t limit_bytes, std::optional<Blocking> blocking)
      : limit_(limit_bytes), blocking_(std::move(blocking)), blocks_(blocking_.has_value()) {}

  bool blocks() const { return blocking_.has_value(); }
  /// Set before any window opens.
  bool wants_allocations = false;

  // ---- For producers ----

  /// A window opens in the gap before its first step, which may never come. So what follows is
  /// held back until confirm() or cancel().
  void open(const WindowOpen& message);
  void confirm(const WindowEdge& edge);
  void cancel();
  void change(ActionChange message);
  /// Ignored outside a window.
  void push(const Batch& batch);
  void push(const Added& records);
  /// `sources` is how many calls of source_done the handler should wait for.
  void close(WindowClose message, int sources);
  /// Waits only if the handler asked for `when_full: block`.
  void wait_for_room();
  /// Tells the handler that no more messages will come.
  void finish();

  // ---- For trace sources ----

  void add(std::int64_t window, std::shared_ptr<const RecordStore> records);
  void source_done(std::int64_t window);

  // ---- For the handler's thread ----

  /// Waits for the next message. Nothing once it is finished and empty, or switched off.
  std::optional<Message> pop();
  /// Waits for the sources, and adds what was dropped to the window's count.
  Additions await_additions(looptap_window& window, std::chrono::duration<double> timeout);
  void wait_until_finished();

  // ---- For any thread ----

  /// Drops the task if the handler is switched off or closing.
  void post(HandlerTask task);
  /// Counts what is waiting as lost, and takes no more.
  void switch_off();
  bool is_off() const { return off_.load(std::memory_order_relaxed); }
  Losses losses() const;

 private:
  enum class State : std::uint8_t { closed, held, open, refused };
  struct Awaited {
    int sources = 0;
    Additions additions{};
    std::int64_t dropped = 0;
  };

  void enqueue(Message message);
  std::int64_t count_in_window(const Batch& batch) const;

  const std::size_t limit_;
  const std::optional<Blocking> blocking_;
  std::atomic<bool> off_{false};

  mutable std::mutex mutex_;
  detail::SteadyCondition has_work_;
  detail::SteadyCondition has_room_;
  std::deque<Message> ready_;
  std::vector<Message> held_;
  std::map<std::int64_t, Awaited> awaited_;
  std::size_t bytes_ = 0;
  bool blocks_;             // false while the handler is stuck
  std::int64_t taken_ = 0;  // messages that the handler has popped
  State state_ = State::closed;
  record::Tick window_begin_ = 0;
  std::int64_t dropped_in_window_ = 0;
  Losses losses_;
  bool source_is_late_ = false;
  bool finished_ = false;
};

}  // namespace looptap::runtime
