// Times spans on an accelerator. Each end of a span puts an event into the device's queue, and the
// events of a step are read once the device has passed them, so that the loop never waits.
#pragma once

#include <deque>
#include <mutex>

#include "base/log.hpp"
#include "bridge/device_queue.hpp"
#include "runtime/windows/lane.hpp"

namespace looptap::runtime {

/// It belongs to the loop's thread, apart from the methods of SpanMarker.
class DeviceTrack final : public record::SpanMarker {
 public:
  explicit DeviceTrack(base::Log& log) : log_(log) {}

  void start(std::shared_ptr<bridge::DeviceQueue> queue, record::Recorder& recorder);
  bool is_on() const { return is_on_; }

  Mark mark() noexcept override;
  void add_span(const record::Label* label, Mark begin, Mark end) noexcept override;

  /// The spans since the last call belong to this step, and to the windows that these lanes have
  /// open.
  void end_step(std::int64_t batch, const std::vector<Lane*>& lanes);
  /// Passes on the steps that the device has finished.
  void deliver_finished() noexcept { deliver(false); }
  /// Waits for the device, passes on the rest and switches off.
  void close() noexcept;

 private:
  struct Event {
    bridge::DeviceQueue::Event event;
    record::Tick queued_at;
  };
  struct Span {
    const record::Label* label;
    std::size_t begin;  // an index of the step's events
    std::size_t end;
  };
  struct Step {
    std::int64_t batch = 0;
    std::vector<Event> events;
    std::vector<Span> spans;
    std::vector<std::pair<std::shared_ptr<LateRecords>, bool>> windows;  // and whether it warms up
  };
  /// When the device passed each event of a step, in the host's ticks.
  struct Timeline {
    std::vector<record::Tick> times;
    record::Tick period = 0;  // since the end of the step before
    record::Tick busy = 0;
    record::Tick maybe_busy = 0;
  };

  void deliver(bool waits) noexcept;
  Timeline read(const Step& step);
  void send(const Step& step, const Timeline& timeline) const;
  void fail(const std::exception& error);

  base::Log& log_;
  bool is_on_ = false;
  std::string name_;
  std::deque<Step> waiting_;
  struct {
    bridge::DeviceQueue::Event event = nullptr;
    record::Tick time = 0;
    std::int64_t batch = 0;
  } last_;

  std::mutex mutex_;
  std::shared_ptr<bridge::DeviceQueue> queue_;  // null once it has failed or closed
  Step open_;
  Mark first_mark_ = 1;  // of the open step
};

}  // namespace looptap::runtime
