// One thread's records and open spans. The hot path is here: it takes no lock, and its atomics are
// plain loads and stores that let Recorder::cut read along from another thread.
#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <span>

#include "record/chunk_pool.hpp"
#include "record/flight_log.hpp"
#include "record/raw.hpp"
#include "record/span_marker.hpp"

namespace looptap::record {

class Recorder;
class ThreadBuffer;

inline constexpr std::size_t max_open_spans = 250;
inline constexpr std::size_t max_args = 1024;

struct alignas(64) OpenSpan {
  enum Note : std::uint8_t {
    structural = 1,  // a scope of the loop, which always stays on its thread's track
    before_gap = 2,  // was open when the gap between two steps began
    detached = 4,    // no longer on the stack, because its parent has ended
    flagged = 8,     // its tag has instant_at_end
    paused = 16,     // unless it is resumed, it has ended at `paused_at`
    written = 32,    // it was paused when its parent ended, and so has been recorded
    marked = 64,     // the recorder's SpanMarker times it too
    logged = 128,    // its cell in the flight log shows it
  };

  /// For the flight log.
  void show_as_open(bool is_open) const {
    if (cell != nullptr)
      FlightLog::set_begin(*cell, is_open ? begin.load(std::memory_order_relaxed) : 0);
  }
  void add_flag(std::uint8_t flag) {
    Tag changed = tag.load(std::memory_order_relaxed);
    changed.flags |= flag;
    tag.store(changed, std::memory_order_relaxed);
  }

  std::atomic<Tick> begin{0};  // 0 while the slot is free
  std::atomic<const Label*> label{nullptr};
  std::atomic<std::int64_t> batch{0};
  std::atomic<Tag> tag{};
  std::uint8_t notes = 0;  // any note sends its end down the slow path
  std::atomic<bool> ended_elsewhere{false};
  std::atomic<bool> is_paused{false};  // the note, for other threads
  Tick children = 0;
  OpenSpan* link = nullptr;  // its parent, or the next free slot
  ThreadBuffer* owner = nullptr;
  Tick paused_at = 0;
  Tick children_when_paused = 0;
  SpanMarker::Mark begin_mark = 0;
  SpanMarker::Mark pause_mark = 0;
  FlightLog::Cell* cell = nullptr;
};

class ThreadBuffer {
 public:
  ThreadBuffer(Recorder& recorder, const std::atomic<std::int64_t>& batch);

  Recorder& recorder() const { return recorder_; }

  // ---- For the thread that owns it ----

  /// Null if too many spans are open.
  OpenSpan* begin(const Label* label, std::uint8_t actions = all_actions) noexcept;

  // The fast paths for beginning and ending a span. They call nothing, so their callers save no
  // registers.

  bool has_free_slot() const noexcept { return free_ != nullptr; }
  [[gnu::always_inline]] OpenSpan* begin_in_free_slot(const Label* label, std::uint8_t actions,
                                                      Tick tick) noexcept {
    OpenSpan* span = free_;
    free_ = span->link;
    const auto depth = static_cast<std::uint8_t>(top_->tag.load(relaxed).depth + 1);
    span->link = top_;
    top_ = span;
    span->children = 0;
    span->label.store(label, std::memory_order_release);
    span->batch.store(batch_.load(relaxed), std::memory_order_release);
    span->tag.store({LOOPTAP_SPAN_RECORD, 0, actions, depth}, std::memory_order_release);
    span->begin.store(tick, std::memory_order_release);
    return span;
  }

  bool can_end_quickly(const OpenSpan& span) const noexcept {
    return &span == top_ && span.notes == 0 && next_ != limit_;
  }
  [[gnu::always_inline]] void end_quickly(OpenSpan& span, Tick tick) noexcept {
    Raw* const raw = next_++;
    fill(*raw, span, tick);
    published_.store(raw + 1, std::memory_order_release);
    top_ = span.link;
    top_->children += tick - raw->begin;
    release(span);
  }

  /// Ends any span that this thread began. Args that are not numbers are skipped.
  void end_slowly(OpenSpan& span, Tick tick, std::uint8_t flags,
                  std::span<const looptap_arg> args) noexcept;
  /// Ends a span that another thread began.
  void end_foreign(OpenSpan& span) noexcept;

  /// For a span whose end is known only later: it ends now, unless it is resumed first. This does
  /// nothing while a span inside it is running.
  void pause(OpenSpan& span) noexcept;
  static void resume(OpenSpan& span) noexcept {
    span.notes &= ~OpenSpan::paused;
    span.is_paused.store(false, relaxed);
    if ((span.notes & OpenSpan::logged) != 0) span.show_as_open(true);
  }

  /// An instant, a counter or a metric.
  void point(std::uint8_t kind, const Label* label, std::span<const looptap_arg> args = {},
             std::uint8_t actions = all_actions, Tick tick = now()) noexcept;

  // The time between two steps becomes a span only once the next step begins. It is then shortened
  // to nest with the spans that began or ended meanwhile.
  void begin_gap() noexcept;
  std::optional<Raw> end_gap(const Label* label) noexcept;
  void write_gap(const Raw& gap) noexcept;

 private:
  friend class Recorder;
  static constexpr std::memory_order relaxed = std::memory_order_relaxed;

  [[gnu::always_inline]] static void fill(Raw& raw, const OpenSpan& span, Tick end) noexcept {
    raw.begin = span.begin.load(relaxed);
    raw.end = end;
    raw.children = span.children;
    raw.label = span.label.load(relaxed);
    raw.batch = span.batch.load(relaxed);
    raw.tag = span.tag.load(relaxed);
  }
  void release(OpenSpan& span) noexcept {
    span.begin.store(0, std::memory_order_release);
    span.link = free_;
    free_ = &span;
  }

  void write(const Raw& raw, std::span<const looptap_arg> args) noexcept;
  void write_span(Raw raw, std::span<const looptap_arg> args) noexcept;
  void write_paused(OpenSpan& span) noexcept;
  bool make_innermost(OpenSpan& span) noexcept;
  void unlink(OpenSpan& span) noexcept;
  bool reclaim_slots() noexcept;

  // ---- Under the recorder's lock ----

  /// What has been published since the last call.
  Slice take_published();
  /// The same, and in `open` each span that is open at `tick` and is not among those records.
  Slice take_with_open_spans(Tick tick, std::vector<Raw>& open);
  /// Each span that is open at `tick`, clipped there.
  std::vector<Raw> open_spans(Tick tick, bool with_paused) const;
  void replace_chunk(std::shared_ptr<Chunk> chunk);
  bool has_open_spans() const;

  Raw* next_ = nullptr;
  Raw* limit_ = nullptr;
  OpenSpan* top_;
  OpenSpan* free_ = nullptr;
  const std::atomic<std::int64_t>& batch_;
  std::atomic<Raw*> published_{nullptr};
  std::atomic<std::size_t> slots_used_{0};

  Recorder& recorder_;
  std::shared_ptr<Chunk> chunk_;
  const Raw* taken_ = nullptr;
  std::int64_t thread_ = 0;  // 0 once the thread has ended
  const Label* thread_name_ = nullptr;

  Tick gap_begin_ = 0;
  Tick children_before_gap_ = 0;
  OpenSpan root_;
  std::array<OpenSpan, max_open_spans> slots_;
};

}  // namespace looptap::record
