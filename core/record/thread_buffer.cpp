#include "record/thread_buffer.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "record/recorder.hpp"

namespace looptap::record {

ThreadBuffer::ThreadBuffer(Recorder& recorder, const std::atomic<std::int64_t>& batch)
    : top_(&root_), batch_(batch), recorder_(recorder) {
  root_.notes = OpenSpan::before_gap;
}

void ThreadBuffer::write(const Raw& raw, std::span<const looptap_arg> args) noexcept {
  args = args.first(std::min(args.size(), max_args));
  if (static_cast<std::size_t>(limit_ - next_) <= args.size()) recorder_.renew_chunk(*this);
  const Raw* const first = next_;
  for (const auto& [name, value] : args) {
    if (value.type != LOOPTAP_BOOL && value.type != LOOPTAP_INT && value.type != LOOPTAP_FLOAT) {
      continue;
    }
    const Tick bits = value.type == LOOPTAP_FLOAT ? std::bit_cast<Tick>(value.number)
                                                  : static_cast<Tick>(value.integer);
    *next_++ = {bits,         0, 0,
                intern(name), 0, {arg_kind, static_cast<std::uint8_t>(value.type), 0, 0}};
  }
  *next_ = raw;
  published_.store(++next_, std::memory_order_release);
  // The flight log gets every metric by itself, recorded or not.
  FlightLog* log = recorder_.flight_log();
  if (log != nullptr && raw.tag.kind != LOOPTAP_METRIC_RECORD)
    log->add({first, next_}, {thread_, thread_name_});
}

void ThreadBuffer::point(std::uint8_t kind, const Label* label, std::span<const looptap_arg> args,
                         std::uint8_t actions, Tick tick) noexcept {
  write({tick, tick, 0, label, batch_.load(relaxed), {kind, 0, actions, 0}}, args);
}

OpenSpan* ThreadBuffer::begin(const Label* label, std::uint8_t actions) noexcept {
  if (!has_free_slot() && !reclaim_slots()) return nullptr;
  OpenSpan* span = begin_in_free_slot(label, actions, now());
  if (FlightLog* log = recorder_.flight_log()) {
    span->notes |= OpenSpan::logged;
    if (span->cell == nullptr) span->cell = log->take_cell();
    if (span->cell != nullptr)
      log->open(*span->cell, span->begin.load(relaxed), label, {thread_, thread_name_});
  }
  SpanMarker* marker = recorder_.marker();
  if (marker == nullptr || label->name.starts_with("callback/")) return span;
  span->begin_mark = marker->mark();
  if (span->begin_mark != 0) span->notes |= OpenSpan::marked;
  return span;
}

void ThreadBuffer::write_span(Raw raw, std::span<const looptap_arg> args) noexcept {
  if ((raw.tag.flags & instant_at_end) != 0) {
    raw.tag.flags ^= instant_at_end;
    point(LOOPTAP_INSTANT_RECORD, raw.label, {}, raw.tag.actions, raw.end);
  }
  write(raw, args);
}

void ThreadBuffer::end_slowly(OpenSpan& span, Tick tick, std::uint8_t flags,
                              std::span<const looptap_arg> args) noexcept {
  if ((span.notes & (OpenSpan::paused | OpenSpan::written)) != 0) {
    if ((span.notes & OpenSpan::written) == 0) write_paused(span);
    span.notes = 0;
    span.is_paused.store(false, relaxed);
    return release(span);
  }
  if ((span.notes & OpenSpan::marked) != 0)
    recorder_.marker()->add_span(span.label.load(relaxed), span.begin_mark,
                                 recorder_.marker()->mark());
  const bool nested = (span.notes & OpenSpan::detached) == 0 && make_innermost(span);
  Raw raw{};
  fill(raw, span, tick);
  raw.tag.flags |= flags | (nested ? 0 : LOOPTAP_RECORD_OVERLAPPING);
  write_span(raw, args);
  span.show_as_open(false);
  unlink(span);
  if (nested) top_->children += tick - raw.begin;
  if (nested && (span.notes & OpenSpan::before_gap) != 0 && gap_begin_ != 0) begin_gap();
  span.notes = 0;
  release(span);
}

void ThreadBuffer::pause(OpenSpan& span) noexcept {
  if ((span.notes & (OpenSpan::paused | OpenSpan::detached)) != 0) return;
  for (const OpenSpan* inner = top_; inner != &span; inner = inner->link) {
    if ((inner->notes & OpenSpan::paused) == 0) return;
  }
  span.notes |= OpenSpan::paused;
  span.is_paused.store(true, relaxed);
  span.paused_at = now();
  span.show_as_open(false);
  if ((span.notes & OpenSpan::marked) != 0) span.pause_mark = recorder_.marker()->mark();
  span.children_when_paused = span.children;
}

/// The spans that began after its pause become its parent's children.
void ThreadBuffer::write_paused(OpenSpan& span) noexcept {
  Raw raw{};
  fill(raw, span, span.paused_at);
  raw.children = span.children_when_paused;
  if ((span.notes & OpenSpan::marked) != 0)
    recorder_.marker()->add_span(raw.label, span.begin_mark, span.pause_mark);
  write(raw, {});
  span.link->children += raw.end - raw.begin + span.children - raw.children;
  span.link->children_when_paused += raw.end - raw.begin;
  unlink(span);
  span.notes |= OpenSpan::written | OpenSpan::detached;
  span.begin.store(0, std::memory_order_release);
}

/// When spans end out of order, they cannot all nest. So either this span or those inside it are
/// marked as overlapping.
bool ThreadBuffer::make_innermost(OpenSpan& span) noexcept {
  for (const OpenSpan* inner = top_; inner != &span; inner = inner->link) {
    if ((inner->notes & OpenSpan::structural) != 0) return false;
  }
  while (top_ != &span) {
    if ((top_->notes & OpenSpan::paused) != 0) {
      write_paused(*top_);
      continue;
    }
    top_->notes |= OpenSpan::detached;
    top_->add_flag(LOOPTAP_RECORD_OVERLAPPING);
    top_ = top_->link;
  }
  return true;
}

void ThreadBuffer::unlink(OpenSpan& span) noexcept {
  if ((span.notes & OpenSpan::detached) != 0) return;
  OpenSpan** link = &top_;
  while (*link != &span) link = &(*link)->link;
  *link = span.link;
}

void ThreadBuffer::end_foreign(OpenSpan& span) noexcept {
  Tag tag = span.tag.load(relaxed);
  tag.flags |= LOOPTAP_RECORD_OVERLAPPING;
  const Raw raw{span.begin.exchange(0), now(), 0, span.label.load(), span.batch.load(), tag};
  span.show_as_open(false);
  span.ended_elsewhere.store(true, std::memory_order_release);  // its owner may reuse it now
  write_span(raw, {});
}

bool ThreadBuffer::reclaim_slots() noexcept {
  const std::size_t used = slots_used_.load(relaxed);
  for (OpenSpan& span : std::span(slots_).first(used)) {
    if (!span.ended_elsewhere.exchange(false, std::memory_order_acquire)) continue;
    unlink(span);
    span.notes = 0;
    span.is_paused.store(false, relaxed);
    release(span);
  }
  if (free_ == nullptr && used < slots_.size()) {
    slots_[used].owner = this;
    release(slots_[used]);
    slots_used_.store(used + 1, std::memory_order_release);
  }
  if (free_ == nullptr) recorder_.count_drop();
  return free_ != nullptr;
}

void ThreadBuffer::begin_gap() noexcept {
  for (OpenSpan* span = top_; span != &root_; span = span->link)
    span->notes |= OpenSpan::before_gap;
  children_before_gap_ = top_->children;
  gap_begin_ = now();
}

std::optional<Raw> ThreadBuffer::end_gap(const Label* label) noexcept {
  if (gap_begin_ == 0) return std::nullopt;
  const auto depth = static_cast<std::uint8_t>(top_->tag.load(relaxed).depth + 1);
  Raw gap{std::exchange(gap_begin_, 0),
          now(),
          top_->children - children_before_gap_,
          label,
          batch_.load(relaxed),
          {LOOPTAP_SPAN_RECORD, 0, all_actions, depth}};
  if (const Tick inside = top_->begin.load(relaxed); inside > gap.begin) {
    constexpr Tick margin = 8;  // readers cannot order two spans that begin together
    gap.begin = std::min(inside + margin, gap.end);
    gap.children = top_->children;
  }
  return gap;
}

void ThreadBuffer::write_gap(const Raw& gap) noexcept {
  write(gap, {});
  top_->children += gap.end - gap.begin - gap.children;
}

Slice ThreadBuffer::take_published() {
  const Raw* end = published_.load(std::memory_order_acquire);
  return {chunk_, {std::exchange(taken_, end), end}, thread_, thread_name_};
}

std::vector<Raw> ThreadBuffer::open_spans(Tick tick, bool with_paused) const {
  constexpr auto acquire = std::memory_order_acquire;
  std::vector<Raw> open;
  for (const OpenSpan& span : std::span(slots_).first(slots_used_.load(acquire))) {
    Raw raw{span.begin.load(acquire), tick, 0, span.label.load(acquire), span.batch.load(acquire),
            span.tag.load(acquire)};
    raw.tag.flags = (raw.tag.flags & ~instant_at_end) | LOOPTAP_RECORD_CLIPPED;
    const bool unchanged = span.begin.load(acquire) == raw.begin;
    if (!with_paused && span.is_paused.load(relaxed)) continue;
    if (raw.begin != 0 && raw.begin < tick && unchanged) open.push_back(raw);
  }
  return open;
}

Slice ThreadBuffer::take_with_open_spans(Tick tick, std::vector<Raw>& open) {
  const Raw* recent = published_.load(std::memory_order_acquire);
  open = open_spans(tick, true);
  Slice slice = take_published();
  // A span is published before its slot is freed, so one that has just ended may be seen twice.
  if (chunk_ && recent != chunk_->data()) --recent;
  for (const Raw& raw : std::span(recent, taken_)) {
    std::erase_if(open, [&](const Raw& o) { return o.begin == raw.begin && o.label == raw.label; });
    if (raw.tag.kind != LOOPTAP_SPAN_RECORD || raw.end >= tick) continue;
    // A span that is still open inside it may have been copied before it was marked as overlapping.
    for (Raw& inner : open) {
      const bool outlives_it = raw.begin < inner.begin && inner.begin < raw.end;
      if (outlives_it && (raw.tag.flags & LOOPTAP_RECORD_OVERLAPPING) == 0)
        inner.tag.flags |= LOOPTAP_RECORD_OVERLAPPING;
    }
  }
  return slice;
}

void ThreadBuffer::replace_chunk(std::shared_ptr<Chunk> chunk) {
  chunk_ = std::move(chunk);
  taken_ = next_ = chunk_->data();
  limit_ = next_ + chunk_->size();
  published_.store(next_, relaxed);
}

bool ThreadBuffer::has_open_spans() const {
  return std::ranges::any_of(slots_, [](const OpenSpan& span) { return span.begin.load() != 0; });
}

}  // namespace looptap::record
