// Copies what the threads record into memory that a file can back, so that it outlives the process.
// The recorder never reads it back, so nothing that happens to the file can mislead it.
#pragma once

#include <atomic>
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
  void add_metric(const Label* label, double value, std::int64_t step) noexcept;

  // For the loop's thread.
  /// `begin` is 0 while that step is still to come.
  void set_step(std::int64_t step, Tick begin) noexcept;
  void set_loop_thread(std::int64_t thread) noexcept { store(file_->progress.loop_thread, thread); }
  void add_steps(std::int64_t first, std::int64_t count, Tick since, Tick begin, Tick end,
                 bool is_aborted) noexcept;

  /// Copies the names that are new. Writing a record does that too.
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
  std::uint64_t claim(std::size_t count) noexcept;
  void put(std::uint64_t number, formats::flight::Record record) noexcept;

  formats::flight::File* file_;
  std::atomic<std::size_t> names_copied_{0};
  std::atomic<bool> is_copying_names_{false};
  std::size_t text_used_ = 0;
  std::atomic<std::size_t> cells_taken_{0};
};

}  // namespace looptap::record
