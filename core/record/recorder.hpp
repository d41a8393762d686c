// Gives each thread a buffer, and hands what they hold to a sink.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "record/thread_buffer.hpp"

namespace looptap::record {

class Sink {
 public:
  /// Called under the recorder's lock, so it must not wait.
  virtual void deliver(const Slice& slice) = 0;
  /// Called after deliver(), outside the lock, on the thread that filled a buffer.
  virtual void wait_for_room() = 0;

 protected:
  ~Sink() = default;
};

/// Everything that the threads hold at one moment.
struct Cut {
  Tick tick = 0;
  std::vector<Slice> finished;  // a few of these may end after `tick`
  std::vector<Slice> open;      // clipped at `tick`
};

class Recorder : public std::enable_shared_from_this<Recorder> {
 public:
  Recorder();

  /// The actions of all schedules that have a handler, as bits; 0 when nobody wants records.
  std::atomic<std::uint32_t>& gate() { return gate_; }
  bool wants(std::uint8_t actions = all_actions) const {
    return (gate_.load(std::memory_order_relaxed) & actions) != 0;
  }
  /// The step that new records are charged to.
  void set_batch(std::int64_t batch) { batch_.store(batch, std::memory_order_relaxed); }
  void set_sink(std::shared_ptr<Sink> sink);
  /// Once. It must outlive every span.
  void set_marker(SpanMarker& marker) {
    marker_.store(&marker, std::memory_order_release);
    quick_id_.store(~std::uint64_t{0}, std::memory_order_relaxed);
  }
  SpanMarker* marker() const { return marker_.load(std::memory_order_acquire); }

  /// Makes it on the first call, which must be on the loop's thread.
  FlightLog& keep_flight_log();
  FlightLog* flight_log() const { return flight_log_.load(std::memory_order_acquire); }

  /// The calling thread's buffer.
  ThreadBuffer& buffer() noexcept {
    return current.recorder == id_ ? *current.buffer : find_buffer();
  }
  /// The inlined fast path. It returns null if the slow path is needed; then use buffer().begin().
  [[gnu::always_inline]] OpenSpan* begin_quickly(const Label* label) const noexcept {
    if (current.recorder != quick_id_.load(std::memory_order_relaxed) || !use_cycle_counter ||
        !current.buffer->has_free_slot()) {
      return nullptr;
    }
    return current.buffer->begin_in_free_slot(label, all_actions, cycles());
  }
  [[gnu::always_inline]] static void end(OpenSpan& span) noexcept {
    if (span.owner == current.buffer && use_cycle_counter && span.owner->can_end_quickly(span))
        [[likely]] {
      span.owner->end_quickly(span, cycles());
    } else {
      end_slowly(span);
    }
  }
  static void end(OpenSpan& span, std::uint8_t flags, std::span<const looptap_arg> args,
                  Tick tick = now()) noexcept;

  /// Hands the sink what has been recorded so far.
  void flush();
  /// Hands what has been recorded to `use` instead of the sink. Nothing reaches the sink while
  /// `use` runs.
  void cut(const std::function<void(const Cut&)>& use);

  /// Each thread's open spans, outermost first and clipped at this moment.
  std::vector<Slice> open_spans();

  /// Stops all recording in a forked child, where a thread that no longer exists may hold any lock.
  void detach_after_fork();

  /// Spans refused because too many were open on their thread.
  std::int64_t drops() const { return drops_.load(std::memory_order_relaxed); }

 private:
  friend class ThreadBuffer;
  struct Current {
    std::uint64_t recorder;
    ThreadBuffer* buffer;
  };
  class ThreadBuffers;

  [[gnu::noinline]] static void end_slowly(OpenSpan& span) noexcept { end(span, 0, {}); }
  ThreadBuffer& find_buffer() noexcept;
  ThreadBuffer& adopt_thread();
  void retire(ThreadBuffer& buffer);
  void renew_chunk(ThreadBuffer& buffer);
  void deliver(const Slice& slice);
  void count_drop() { drops_.fetch_add(1, std::memory_order_relaxed); }

  // The default TLS model costs a function call for each access from a shared library.
  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local Current current{};

  const std::uint64_t id_;                    // never reused, unlike the recorder's address
  std::atomic<std::uint64_t> quick_id_{id_};  // no recorder's, once spans need the slow path
  std::atomic<SpanMarker*> marker_{nullptr};
  std::atomic<FlightLog*> flight_log_{nullptr};
  std::atomic<std::uint32_t> gate_{0};
  std::atomic<std::int64_t> batch_{0};

  alignas(64) std::mutex mutex_;
  std::shared_ptr<Sink> sink_;
  std::shared_ptr<ChunkPool> pool_;
  std::unique_ptr<FlightLog> own_flight_log_;
  std::vector<std::unique_ptr<ThreadBuffer>> buffers_;
  std::atomic<std::int64_t> drops_{0};
};

}  // namespace looptap::record
