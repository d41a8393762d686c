// One trace of all the windows so far, from all the ranks of a machine.
#pragma once

#include <chrono>
#include <looptap/plugin/traces/writer.hpp>
#include <map>

#include "handlers/json/merged_file.hpp"

namespace looptap::plugins {

/// Each rank appends its windows to one hidden file, and publishes a copy of it. None ever waits
/// for another: whichever closes last leaves the whole. Copies are spaced out, so that their cost
/// stays in proportion to the run however many windows it has.
class MergedTrace {
 public:
  /// Joins the ranks that are writing it, or else starts the files. Throws as MergedFile::start.
  /// It takes no window that would make it larger than `max_bytes`.
  MergedTrace(MergedFile& file, std::uint64_t max_bytes, Host host);
  MergedTrace(const MergedTrace&) = delete;
  MergedTrace& operator=(const MergedTrace&) = delete;
  ~MergedTrace();

  /// This rank must write its windows with this identity, so that all ranks' times have one base.
  const TraceIdentity& identity() const { return identity_; }
  /// Takes the events in bytes [begin, end) of a window's own file.
  void add(const AtomicFile& source, std::uint64_t begin, std::uint64_t end, const Window& window);
  /// Publishes a copy, unless the last one was made too recently.
  void refresh();
  void close();

 private:
  using Clock = std::chrono::steady_clock;
  /// What the ranks share, in a small file beside the events.
  struct Ledger {
    std::int64_t base_ns = 0;
    int number = 0;
    std::uint64_t size = 0;  // any bytes beyond it are from a rank that died
    std::uint64_t published_size = 0;
    std::int64_t dropped = 0;
    std::map<std::int64_t, pid_t> ranks{};  // by local rank; 0 once it has closed

    bool has_living_rank() const;
  };
  class Turn;

  void publish(Turn& turn, bool is_last);
  void finish_earlier_attempt(Turn& turn);

  MergedFile& file_;
  std::uint64_t max_bytes_;
  Host host_;
  std::int64_t sharers_;
  std::filesystem::path stem_;
  TraceIdentity identity_;
  Ledger ledger_;  // as of its last turn
  Position position_;
  bool has_added_ = false;
  bool is_full_ = false;
  bool is_closed_ = false;
  Clock::time_point next_copy_;
};

}  // namespace looptap::plugins
