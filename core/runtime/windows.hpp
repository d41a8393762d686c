// Opens and closes the windows of every schedule as the loop goes, and routes records into them.
#pragma once

#include <deque>

#include "runtime/event_bus.hpp"
#include "runtime/lane.hpp"

namespace looptap::runtime {

class Windows final : public record::Sink {
 public:
  Windows(record::Recorder& recorder, const record::Clock& clock, EventBus& bus);

  /// Before the loop starts. The first lane is the profiler's.
  Lane& add_lane(std::shared_ptr<registry::Instance> schedule) {
    return lanes_.emplace_back(std::move(schedule));
  }
  Lane& profiler_lane() { return lanes_.front(); }
  const std::deque<Lane>& lanes() const { return lanes_; }

  // None of these throws: a guard's error is deferred.
  void begin_step(const Position& position);
  void end_step(const Position& position, record::Tick tick);
  void cross(Edge edge, const Position& position);

  /// For a forked child, which has the queues but not their threads.
  void abandon() { abandoned_ = true; }

  void deliver(const record::Slice& slice) override;
  void wait_for_room() override;

 private:
  record::Recorder& recorder_;
  const record::Clock& clock_;
  EventBus& bus_;
  EventBus::Topic& window_open_;
  EventBus::Topic& window_close_;
  std::deque<Lane> lanes_;
  bool next_step_is_planned_ = false;
  bool abandoned_ = false;
  record::Tick flush_interval_;
  record::Tick last_flush_ = 0;
};

}  // namespace looptap::runtime
