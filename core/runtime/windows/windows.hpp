// Opens and closes the windows of every schedule as the loop goes, and routes records into them.
#pragma once

#include <algorithm>
#include <deque>

#include "runtime/events/event_bus.hpp"
#include "runtime/windows/device_track.hpp"

namespace looptap::runtime {

class Windows final : public record::Sink {
 public:
  Windows(record::Recorder& recorder, const record::Clock& clock, EventBus& bus,
          DeviceTrack& device);

  /// The first lane is the profiler's. All last as long as the run.
  Lane& add_lane() { return *lanes_.emplace_back(&all_lanes_.emplace_back()); }
  void retire(Lane& lane) { std::erase(lanes_, &lane); }
  Lane& profiler_lane() { return all_lanes_.front(); }
  const std::vector<Lane*>& lanes() const { return lanes_; }
  /// Call it after a lane's queues have changed.
  void list_queues();

  // None of these throws: a guard's error is deferred.
  void begin_step(const Position& position);
  void end_step(const Position& position, record::Tick tick);
  void cross(Edge edge, const Position& position);
  /// In place of end_step(), for a step that all schedules have skipped. Returns whether they skip
  /// the next one too.
  bool end_skipped_step(const Position& position);
  /// If so, neither that nor plan_step() is needed for the step that comes next.
  bool is_sure_to_skip(const Position& position) const {
    return position.batch < horizon_.batch && position.total_wct < horizon_.total_wct;
  }
  /// Asks the schedules about the next step, unless that has been done.
  void plan_step(const Position& position) {
    if (!next_step_is_planned_) cross(Edge::next_step, position);
  }
  bool is_any_open() const {
    return std::ranges::any_of(lanes_, [](Lane* lane) { return lane->action() != LOOPTAP_SKIP; });
  }
  /// Between steps: closes one lane's window, so that the lane can be changed.
  void interrupt(Lane& lane, const Position& position) {
    if (lane.action() != LOOPTAP_SKIP) cross_lanes(Edge::request, position, &lane);
  }
  /// Asks the schedules again. Call it after interrupt().
  void ask_schedules_again(const Position& position) {
    if (next_step_is_planned_) cross(Edge::next_step, position);
  }

  /// Stops delivering records, as in a forked child, which has the queues but not their threads.
  void stop_delivering() { abandoned_ = true; }

  void deliver(const record::Slice& slice) override;
  void wait_for_room() override;

 private:
  using Queues = std::vector<std::shared_ptr<HandlerQueue>>;
  /// If `only` is not null, it is the only lane that crosses the edge.
  void cross_lanes(Edge edge, const Position& position, const Lane* only);
  void cross_as_planned(Edge edge, const Position& position);
  std::shared_ptr<const Queues> queues();

  record::Recorder& recorder_;
  const record::Clock& clock_;
  EventBus& bus_;
  DeviceTrack& device_;
  EventBus::Topic& window_open_;
  EventBus::Topic& window_close_;
  std::deque<Lane> all_lanes_;
  std::vector<Lane*> lanes_;
  std::mutex queues_mutex_;
  std::shared_ptr<const Queues> queues_ = std::make_shared<Queues>();  // for any thread
  Horizon horizon_;
  bool next_step_is_planned_ = false;
  bool abandoned_ = false;
  record::Tick flush_interval_;
  record::Tick last_flush_ = 0;
};

}  // namespace looptap::runtime
