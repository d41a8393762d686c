// A lane is one schedule, with its open window and the queues of the handlers that follow it.
#pragma once

#include "record/recorder.hpp"
#include "registry/instance.hpp"
#include "runtime/windows/handler_queue.hpp"

namespace looptap::runtime {

/// A moment between steps at which windows may open and close.
enum class Edge : std::uint8_t {
  next_step,  // a step is expected: ask the schedule about it
  last_step,  // the epoch has had all its steps, but has not ended
  end_of_epoch,
  end_of_run,
  request,  // the lane is about to be changed
};

/// Takes records for one window, before or after it has closed. Its handlers do not close it while
/// this lives.
struct LateRecords {
  record::TickMap clock;
  std::vector<std::shared_ptr<HandlerQueue>> handlers;
  std::unique_ptr<Recipients> once_closed{};

  void add(const Added& records) const {
    for (const auto& handler : handlers)
      once_closed ? handler->add(once_closed->window, records) : handler->push(records);
  }
};

/// Steps that begin before both are sure to be skipped.
struct Horizon {
  std::int64_t batch = 0;
  double total_wct = HUGE_VAL;
};

class Lane {
 public:
  // Call these four only while no window is open.
  /// The schedule sees the run as if it had resumed at `first_step`. With none, it skips every
  /// step.
  void follow(std::shared_ptr<registry::Instance> schedule, std::int64_t first_step);
  void record_once(std::int64_t first_step, std::int64_t steps) {
    first_step_ = first_step;
    steps_once_ = steps;
  }
  void add(std::shared_ptr<HandlerQueue> queue, bool is_source);
  void remove(const std::shared_ptr<HandlerQueue>& queue);

  const registry::Instance* schedule() const { return schedule_.get(); }
  const std::vector<std::shared_ptr<HandlerQueue>>& queues() const { return queues_; }
  /// The handlers' queues, without those of the trace sources.
  std::span<const std::shared_ptr<HandlerQueue>> handlers() const {
    return std::span(queues_).first(handler_count_);
  }

  const std::uint8_t& action() const { return action_; }
  /// The action, if any handler is there to take records.
  std::uint8_t wanted() const;
  std::int64_t now_ns() const { return clock_.to_ns(record::now()); }
  const looptap_window& window() const { return edge_.window; }
  const std::string& failure() const { return failure_; }

  /// Null unless a window is open.
  std::shared_ptr<LateRecords> late_records();

  /// Whether this step is the first of a window.
  bool begin_step(const Position& position);
  void end_step(const Position& position);

  // Crossing an edge takes two calls, since all lanes share one cut of the recorder between them.
  void plan(Edge edge, const Position& position);
  bool will_close() const { return closes_; }
  bool will_skip() const { return next_ == LOOPTAP_SKIP; }
  /// If it will, this lowers the horizon to where it may stop skipping.
  void limit(Horizon& horizon, Position position);
  bool needs_cut() const { return !queues_.empty() && (closes_ || opens_); }
  std::uint8_t will_want() const { return queues_.empty() ? std::uint8_t{LOOPTAP_SKIP} : next_; }
  void cross(const record::Cut& cut, const record::Clock& clock, std::int64_t recorder_drops);

 private:
  enum class State : std::uint8_t { closed, awaiting_step, open };

  std::uint8_t ask(Position position);
  void open(const record::Cut& cut, const record::Clock& clock);
  void close(const record::Cut& cut, std::int64_t dropped);

  std::shared_ptr<registry::Instance> schedule_;
  std::vector<std::shared_ptr<HandlerQueue>> queues_;  // handlers first
  std::size_t handler_count_ = 0;
  std::int64_t first_step_ = 0;
  std::int64_t steps_once_ = 0;
  std::string failure_;

  State state_ = State::closed;
  std::uint8_t action_ = LOOPTAP_SKIP;
  bool save_due_ = false;
  WindowEdge edge_;
  std::shared_ptr<LateRecords> late_;
  record::TickMap clock_;
  std::int64_t windows_ = 0;
  std::int64_t last_end_ns_ = 0;
  std::int64_t drops_before_ = 0;

  std::uint8_t next_ = LOOPTAP_SKIP;
  bool closes_ = false;
  bool opens_ = false;
};

}  // namespace looptap::runtime
