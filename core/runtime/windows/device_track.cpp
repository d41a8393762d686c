#include "runtime/windows/device_track.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace looptap::runtime {

using record::Tick;

void DeviceTrack::start(std::shared_ptr<bridge::DeviceQueue> queue, record::Recorder& recorder) {
  name_ = "device " + queue->name();
  queue_ = std::move(queue);
  is_on_ = true;
  recorder.set_marker(*this);
}

void DeviceTrack::fail(const std::exception& error) {
  log_.write(LOOPTAP_LOG_ERROR, fmt::format("timing the {} failed and was switched off: {:.300}",
                                            name_, error.what()));
  queue_.reset();
}

DeviceTrack::Mark DeviceTrack::mark() noexcept {
  constexpr std::size_t most_events = 100'000;
  const std::scoped_lock lock(mutex_);
  if (!queue_ || open_.events.size() >= most_events) return 0;
  try {
    const Tick now = record::now();
    bridge::DeviceQueue::Event event = queue_->record();
    if (event == nullptr) return 0;
    open_.events.push_back({event, now});
    return first_mark_ + open_.events.size() - 1;
  } catch (const std::exception& error) {
    fail(error);
    return 0;
  }
}

void DeviceTrack::add_span(const record::Label* label, Mark begin, Mark end) noexcept {
  const std::scoped_lock lock(mutex_);
  // One that began in an earlier step, such as an epoch, is left out.
  if (begin >= first_mark_ && end > begin)
    open_.spans.push_back({label, begin - first_mark_, end - first_mark_});
}

void DeviceTrack::end_step(std::int64_t batch, const std::vector<Lane*>& lanes) {
  std::unique_lock lock(mutex_);
  Step step = std::exchange(open_, {});
  first_mark_ += step.events.size();
  lock.unlock();
  step.batch = batch;
  for (Lane* lane : lanes) {
    if (auto window = lane->late_records())
      step.windows.emplace_back(std::move(window), lane->action() == LOOPTAP_WARMUP);
  }
  if (!step.events.empty()) waiting_.push_back(std::move(step));
  deliver_finished();
}

void DeviceTrack::deliver(bool waits) noexcept {
  if (waiting_.empty()) return;
  const std::scoped_lock lock(mutex_);
  try {
    for (; queue_ && !waiting_.empty(); waiting_.pop_front()) {
      const Step& step = waiting_.front();
      if (waits && !queue_->wait_for(step.events.back().event)) break;
      if (!waits && !queue_->has_reached(step.events.back().event)) return;
      if (!step.windows.empty()) send(step, read(step));
      for (const Event& each : step.events) {
        if (each.event != last_.event) queue_->release(each.event);
      }
    }
  } catch (const std::exception& error) {
    fail(error);
  }
  waiting_.clear();
}

/// A device only tells the time between two events. But it passes none before it was queued, and
/// one at once if it is idle, which ties its times to the host's.
DeviceTrack::Timeline DeviceTrack::read(const Step& step) {
  constexpr double backlog_ns = 1e6;  // less than a full queue of the shortest kernels takes
  const double ns_per_tick = step.windows.front().first->clock.ns_per_tick;
  const auto ticks_between = [&](void* earlier, void* later) {
    return static_cast<Tick>(std::max(queue_->ns_between(earlier, later), 0.0) / ns_per_tick);
  };
  Timeline timeline;
  Tick start = 0;
  for (const Event& each : step.events) {
    const Tick offset =
        timeline.times.emplace_back(ticks_between(step.events.front().event, each.event));
    start = std::max(start, each.queued_at - std::min(offset, each.queued_at));
  }
  const bool follows = last_.event != nullptr && last_.batch + 1 == step.batch;
  if (follows) {
    // The device may not have been idle since. A small difference is only the drift of its clock.
    const Tick carried =
        std::min(last_.time + ticks_between(last_.event, step.events.front().event),
                 record::now() - timeline.times.back());
    if (carried > start + (timeline.times.back() / 1000)) start = carried;
  }

  const Tick begin = follows ? last_.time : std::max(start, last_.time);
  Tick previous = begin;
  for (std::size_t i = 0; i < step.events.size(); ++i) {
    const Tick time = timeline.times[i] = std::max(start + timeline.times[i], previous);
    // From when an event is queued until the device comes to it, the device is surely at work.
    timeline.busy += time - std::clamp(step.events[i].queued_at, previous, time);
    // With work waiting before the event, it may have been at work since the one before.
    const bool had_backlog =
        static_cast<double>(time - std::min(step.events[i].queued_at, time)) * ns_per_tick >
        backlog_ns;
    timeline.maybe_busy +=
        time - (had_backlog ? previous : std::clamp(step.events[i].queued_at, previous, time));
    previous = time;
  }
  timeline.period = previous - begin;
  if (last_.event != nullptr) queue_->release(last_.event);
  last_ = {step.events.back().event, previous, step.batch};
  return timeline;
}

void DeviceTrack::send(const Step& step, const Timeline& timeline) const {
  constexpr std::int64_t made_up_thread = 2'000'000'000;
  std::vector<Span> spans = step.spans;
  std::ranges::sort(spans, {}, &Span::begin);
  for (const auto& [window, is_warmup] : step.windows) {
    const auto store = std::make_shared<RecordStore>();
    const record::TickMap& clock = window->clock;
    const std::array<looptap_arg, 4> args{
        Arg{"batch", step.batch}, Arg{"busy_ns", clock.length_ns(timeline.busy)},
        Arg{"maybe_busy_ns", clock.length_ns(timeline.maybe_busy)},
        Arg{"period_ns", clock.length_ns(timeline.period)}};
    std::vector<std::size_t> open_until;
    for (const auto& [label, begin, end] : spans) {
      if (label->category == "wait") continue;  // the device has no work in it
      while (!open_until.empty() && open_until.back() < begin) open_until.pop_back();
      if (!open_until.empty() && end > open_until.back()) continue;  // it would not nest
      open_until.push_back(end);
      const std::string name = "device/" + label->name;
      const std::string category = label->category.empty() ? "device" : "device," + label->category;
      const std::int64_t begin_ns = clock.to_ns(timeline.times[begin]);
      const std::uint32_t flags = LOOPTAP_RECORD_DEVICE | (is_warmup ? LOOPTAP_RECORD_WARMUP : 0);
      store->add({LOOPTAP_SPAN_RECORD, flags, name.c_str(), category.c_str(), begin_ns,
                  clock.to_ns(timeline.times[end]) - begin_ns, 0, step.batch, made_up_thread,
                  name_.c_str(), args.data(), label->name == "event/batch" ? args.size() : 1});
    }
    sort_and_set_self_times(store->records());
    window->add(store);
  }
}

void DeviceTrack::close() noexcept {
  deliver(true);
  const std::scoped_lock lock(mutex_);
  queue_.reset();
}

}  // namespace looptap::runtime
