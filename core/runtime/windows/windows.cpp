#include "runtime/windows/windows.hpp"

#include "runtime/windows/handler_worker.hpp"

namespace looptap::runtime {
namespace {

/// Slow steps fill a buffer slowly, and handlers should not have to wait for that.
constexpr double flush_interval_ns = 100e6;

Edge edge_after_step(const Position& position) {
  const bool was_last =
      position.epoch_length > 0 && position.batch_in_epoch >= position.epoch_length;
  return was_last ? Edge::last_step : Edge::next_step;
}

}  // namespace

Windows::Windows(record::Recorder& recorder, const record::Clock& clock, EventBus& bus,
                 DeviceTrack& device)
    : recorder_(recorder),
      clock_(clock),
      bus_(bus),
      device_(device),
      window_open_(bus.topic("window_open")),
      window_close_(bus.topic("window_close")),
      flush_interval_(
          static_cast<record::Tick>(flush_interval_ns / clock.map_at(record::now()).ns_per_tick)) {
  window_open_.is_run_wide = window_close_.is_run_wide = true;
  add_lane();
}

void Windows::begin_step(const Position& position) {
  if (abandoned_) return;
  if (device_.is_on()) device_.deliver_finished();
  plan_step(position);
  for (Lane* lane : lanes_) {
    if (!lane->begin_step(position)) continue;
    const auto args = make_args(Arg{"index", lane->window().index});
    bus_.deferring([&] { bus_.emit(window_open_, args, &lane->action()); });
  }
}

void Windows::end_step(const Position& position, record::Tick tick) {
  if (device_.is_on() && !abandoned_) device_.end_step(position.batch - 1, lanes_);
  for (Lane* lane : lanes_) lane->end_step(position);
  if (recorder_.wants() && tick > last_flush_ + flush_interval_) {
    last_flush_ = tick;
    recorder_.flush();
  }
  cross(edge_after_step(position), position);
}

bool Windows::end_skipped_step(const Position& position) {
  const Edge edge = edge_after_step(position);
  next_step_is_planned_ = edge == Edge::next_step;
  if (abandoned_) return true;
  bool all_skip = true;
  for (Lane* lane : lanes_) {
    lane->plan(edge, position);
    all_skip = all_skip && lane->will_skip();
  }
  if (!all_skip) return cross_as_planned(edge, position), false;
  const std::int64_t left = position.epoch_length - position.batch_in_epoch;
  horizon_ = {position.epoch_length > 0 ? position.batch + left : INT64_MAX};
  for (Lane* lane : lanes_) {
    if (next_step_is_planned_) lane->limit(horizon_, position);
  }
  return true;
}

void Windows::cross(Edge edge, const Position& position) {
  next_step_is_planned_ = edge == Edge::next_step;
  cross_lanes(edge, position, nullptr);
}

void Windows::cross_lanes(Edge edge, const Position& position, const Lane* only) {
  if (abandoned_) return;
  for (Lane* lane : lanes_)
    lane->plan(only == nullptr || lane == only ? edge : Edge::last_step, position);
  cross_as_planned(edge, position);
}

void Windows::cross_as_planned(Edge edge, const Position& position) {
  horizon_ = {};
  bool needs_cut = false;
  std::uint32_t wanted = 0;
  for (Lane* lane : lanes_) {
    needs_cut = needs_cut || lane->needs_cut();
    wanted |= lane->will_want();
    if (!lane->will_close()) continue;
    const auto args = make_args(Arg{"index", lane->window().index},
                                Arg{"active_steps", lane->window().active_steps});
    bus_.deferring([&] { bus_.emit(window_close_, args, &lane->action()); });
  }

  recorder_.set_batch(position.batch);
  const auto cross_all = [&](const record::Cut& cut) {
    for (Lane* lane : lanes_) lane->cross(cut, clock_, recorder_.drops());
  };
  if (needs_cut) {
    recorder_.gate() |= wanted;  // first, so that no span falls between the cut and the gate
    recorder_.cut(cross_all);
  } else {
    cross_all({});
  }

  wanted = 0;
  for (const Lane* lane : lanes_) wanted |= lane->wanted();
  recorder_.gate().store(wanted, std::memory_order_relaxed);
  if (edge == Edge::next_step && (wanted != 0 || needs_cut)) wait_for_room();
}

void Windows::list_queues() {
  auto all = std::make_shared<Queues>();
  for (const Lane* lane : lanes_)
    all->insert(all->end(), lane->queues().begin(), lane->queues().end());
  const std::scoped_lock lock(queues_mutex_);
  queues_ = std::move(all);
}

std::shared_ptr<const Windows::Queues> Windows::queues() {
  const std::scoped_lock lock(queues_mutex_);
  return queues_;
}

void Windows::deliver(const record::Slice& slice) {
  const std::shared_ptr<const Queues> all = queues();
  for (const auto& queue : *all) queue->push({slice});
}

void Windows::wait_for_room() {
  if (HandlerWorker::is_current_thread()) return;
  const std::shared_ptr<const Queues> all = queues();
  for (const auto& queue : *all) queue->wait_for_room();
}

}  // namespace looptap::runtime
