#include "record/recorder.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>

#include "support/system/thread_id.hpp"

namespace looptap::record {
namespace {

constinit std::atomic<std::uint64_t> next_recorder_id{1};

const Label* name_of_this_thread() {
  std::array<char, 16> name{};
  pthread_getname_np(pthread_self(), name.data(), name.size());
  return intern(name.data());
}

}  // namespace

/// One thread's buffers, in all recorders. It is kept under a pthread key and not in a
/// thread_local, so that it is still there for the code that runs inside exit() and in thread_local
/// destructors.
class Recorder::ThreadBuffers {
 public:
  static ThreadBuffers& mine() {
    static const pthread_key_t key = [] {
      pthread_key_t made{};
      pthread_key_create(&made, [](void* all) { delete static_cast<ThreadBuffers*>(all); });
      return made;
    }();
    auto* all = static_cast<ThreadBuffers*>(pthread_getspecific(key));
    if (all == nullptr) {
      all = new ThreadBuffers;
      pthread_setspecific(key, all);
    }
    return *all;
  }

  ThreadBuffers() = default;
  ThreadBuffers(const ThreadBuffers&) = delete;
  ThreadBuffers& operator=(const ThreadBuffers&) = delete;
  ~ThreadBuffers() {
    current = {};
    for (const Entry& entry : entries_) {
      if (const auto recorder = entry.recorder.lock()) recorder->retire(*entry.buffer);
    }
  }

  ThreadBuffer& in(Recorder& recorder) {
    const auto found = std::ranges::find(entries_, recorder.id_, &Entry::id);
    if (found != entries_.end()) return *found->buffer;
    std::erase_if(entries_, [](const Entry& entry) { return entry.recorder.expired(); });
    entries_.push_back({recorder.id_, recorder.weak_from_this(), &recorder.adopt_thread()});
    return *entries_.back().buffer;
  }

 private:
  struct Entry {
    std::uint64_t id;
    std::weak_ptr<Recorder> recorder;
    ThreadBuffer* buffer;
  };
  std::vector<Entry> entries_;
};

Recorder::Recorder() : id_(next_recorder_id++), pool_(std::make_shared<ChunkPool>()) {}

void Recorder::set_sink(std::shared_ptr<Sink> sink) {
  const std::scoped_lock lock(mutex_);
  sink_ = std::move(sink);
}

FlightLog& Recorder::keep_flight_log() {
  if (!own_flight_log_) {
    own_flight_log_ = std::make_unique<FlightLog>();
    flight_log_ = own_flight_log_.get();
    quick_id_ = ~std::uint64_t{0};
  }
  return *own_flight_log_;
}

void Recorder::detach_after_fork() {
  gate_ = 0;
  if (own_flight_log_) own_flight_log_->leave_file();
  // These are constructed again without being destroyed, since destroying them would take the
  // parent's locks.
  std::construct_at(&mutex_);
  std::construct_at(&sink_);
  std::construct_at(&pool_, std::make_shared<ChunkPool>());
}

ThreadBuffer& Recorder::find_buffer() noexcept {
  current = {id_, &ThreadBuffers::mine().in(*this)};
  return *current.buffer;
}

ThreadBuffer& Recorder::adopt_thread() {
  const std::scoped_lock lock(mutex_);
  // Threads that come and go share buffers, so their number does not matter.
  auto spare = std::ranges::find_if(buffers_, [](const auto& buffer) {
    return buffer->thread_ == 0 && !buffer->has_open_spans();
  });
  if (spare == buffers_.end()) {
    spare = buffers_.insert(spare, std::make_unique<ThreadBuffer>(*this, batch_));
  }
  (*spare)->thread_ = this_thread_id();
  (*spare)->thread_name_ = name_of_this_thread();
  (*spare)->gap_begin_ = 0;
  return **spare;
}

void Recorder::retire(ThreadBuffer& buffer) {
  const std::scoped_lock lock(mutex_);
  deliver(buffer.take_published());
  buffer.thread_ = 0;
}

void Recorder::end(OpenSpan& span, std::uint8_t flags, std::span<const looptap_arg> args,
                   Tick tick) noexcept {
  ThreadBuffer& mine = span.owner->recorder().buffer();
  if (&mine == span.owner) {
    mine.end_slowly(span, tick, flags, args);
  } else {
    mine.end_foreign(span);
  }
}

void Recorder::deliver(const Slice& slice) {
  if (sink_ && !slice.records.empty()) sink_->deliver(slice);
}

void Recorder::renew_chunk(ThreadBuffer& buffer) {
  std::shared_ptr<Chunk> fresh = pool_->take();
  std::shared_ptr<Sink> sink;
  {
    const std::scoped_lock lock(mutex_);
    deliver(buffer.take_published());
    buffer.replace_chunk(std::move(fresh));
    sink = sink_;
  }
  if (sink) sink->wait_for_room();
}

void Recorder::flush() {
  const std::scoped_lock lock(mutex_);
  for (const auto& buffer : buffers_) deliver(buffer->take_published());
}

std::vector<Slice> Recorder::open_spans() {
  const std::scoped_lock lock(mutex_);
  const Tick tick = now();
  std::vector<Slice> all;
  for (const auto& buffer : buffers_) {
    std::vector<Raw> open = buffer->open_spans(tick, false);
    if (buffer->thread_ == 0 || open.empty()) continue;
    std::ranges::sort(open, {}, &Raw::begin);
    all.push_back(Slice{{}, {}, buffer->thread_, buffer->thread_name_}.with(std::move(open)));
  }
  return all;
}

void Recorder::cut(const std::function<void(const Cut&)>& use) {
  const std::scoped_lock lock(mutex_);
  Cut cut;
  cut.tick = now();
  for (const auto& buffer : buffers_) {
    if (buffer->thread_ == 0) continue;
    std::vector<Raw> open;
    Slice slice = buffer->take_with_open_spans(cut.tick, open);
    if (!open.empty()) cut.open.push_back(slice.with(std::move(open)));
    if (!slice.records.empty()) cut.finished.push_back(std::move(slice));
  }
  use(cut);
}

}  // namespace looptap::record
