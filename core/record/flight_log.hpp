// Copies what the threads record into memory that a file can back, so that it outlives the process.
// The recorder never reads it back, so nothing that happens to the file can mislead it.
#pragma once

#include <atomic>
#include <bit>
#include <span>

#include "formats/flight/layout.hpp"
#include "record/raw.hpp"

namespace looptap::record {

/// Any thread. Nothing in it waits, allocates or makes a system call, but for the constructor.
class FlightLog {
 public:
  using Cell = formats::flight::OpenSpan;
  struct Thread {
    std::int64_t id;
    const Label* name;
  };

  /// Its memory is private until someone maps a file over it.
  FlightLog();
  FlightLog(const FlightLog&) = delete;
  FlightLog& operator=(const FlightLog&) = delete;
  ~FlightLog();

  formats::flight::File& file() const { return *file_; }
  /// Leaves the file as it is, and writes to private memory from now on.
  void leave_file() noexcept;

  /// A place for one open span at a time. Null once all are taken.
  Cell* take_cell() noexcept;
  void open(Cell& cell, Tick begin, const Label* label, Thread thread) noexcept;
  static void set_begin(Cell& cell, Tick begin) noexcept { store(cell.begin, begin); }

  /// A record, after its args.
  void add(std::span<const Raw> raws, Thread thread) noexcept;
  /// Call add_names() first, unless the label is an old one.
  void add_metric(const Label* label, double value, std::int64_t step, Tick tick) noexcept;

  // For the loop's thread.
  /// `begin` is 0 while that step is still to come.
  void set_step(std::int64_t step, Tick begin) noexcept;
  void set_loop_thread(std::int64_t thread) noexcept { store(file_->progress.loop_thread, thread); }
  void add_steps(std::int64_t first, std::int64_t count, Tick since, Tick begin, Tick end,
                 bool is_aborted) noexcept;

  /// Copies the names that are new. add() and open() do that too.
  void add_names() noexcept;
  static std::uint64_t key_of(const Label* label) {
    return reinterpret_cast<std::uintptr_t>(label);
  }

  // The process may end between any two stores, and other threads read along.
  template <class T>
  static void store(T& field, std::type_identity_t<T> value) noexcept {
    std::atomic_ref(field).store(value, std::memory_order_release);
  }
  template <class T>
  static T load(T& field) noexcept {
    return std::atomic_ref(field).load(std::memory_order_acquire);
  }

 private:
  std::uint64_t claim(std::size_t count) noexcept {
    return std::atomic_ref(file_->progress.records).fetch_add(count, std::memory_order_relaxed);
  }
  void put(std::uint64_t number, formats::flight::Record record) noexcept;

  formats::flight::File* file_;
  std::atomic<std::size_t> names_copied_{0};
  std::atomic<bool> is_copying_names_{false};
  std::size_t text_used_ = 0;
  std::atomic<std::size_t> cells_taken_{0};
};

// A light step calls these, so they are inlined.

/// A thread that is held up for a whole lap may write over another's record, which its checksum
/// then gives away.
[[gnu::no_sanitize("thread")]] inline void FlightLog::put(std::uint64_t number,
                                                          formats::flight::Record record) noexcept {
  record.number = static_cast<std::uint32_t>(number);
  record.check = record.checksum();
  file_->ring[number % file_->ring.size()] = record;
  // The ring is far larger than the cache, and the next claim would wait for a store that missed.
  __builtin_prefetch(&file_->ring[(number + 4) % file_->ring.size()], 1);
}

inline void FlightLog::add_metric(const Label* label, double value, std::int64_t step,
                                  Tick tick) noexcept {
  put(claim(1),
      {0, 0, tick, tick, std::bit_cast<std::uint64_t>(value), key_of(label), 0, step,
       static_cast<std::int32_t>(load(file_->progress.loop_thread)), LOOPTAP_METRIC_RECORD, 0, 0});
}

inline void FlightLog::set_step(std::int64_t step, Tick begin) noexcept {
  if (begin != 0) store(file_->progress.step_begin, begin);
  store(file_->progress.step, (2 * step) + (begin != 0 ? 1 : 0));
}

inline void FlightLog::add_steps(std::int64_t first, std::int64_t count, Tick since, Tick begin,
                                 Tick end, bool is_aborted) noexcept {
  put(claim(1), {0, 0, begin, end, since, static_cast<std::uint64_t>(count), 0, first, 0,
                 formats::flight::step_kind, static_cast<std::uint8_t>(is_aborted), 0});
}

}  // namespace looptap::record
