#include "handlers/json/merged_trace.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <looptap/plugin/files/append_file.hpp>
#include <looptap/plugin/files/file_lock.hpp>
#include <utility>

namespace looptap::plugins {

/// Locks the hidden files for one rank, and reads the ledger.
class MergedTrace::Turn {
 public:
  explicit Turn(MergedTrace& trace) : lock_(trace.stem_.string() + ".lock"), trace_(trace) {
    if (!lock_.take(std::chrono::seconds(30)))
      throw std::runtime_error("another rank keeps the merged trace locked");
    Ledger& ledger = trace.ledger_;
    std::ifstream stream(ledger_file());
    stream.imbue(std::locale::classic());
    if (Ledger read;
        stream >> read.base_ns >> read.number >> read.size >> read.published_size >> read.dropped) {
      for (std::pair<std::int64_t, pid_t> rank; stream >> rank.first >> rank.second;)
        read.ranks.insert(rank);
      ledger = std::move(read);
    }
    std::error_code missing;
    const std::uintmax_t size = std::filesystem::file_size(events_file(), missing);
    if (missing || size < ledger.size)
      ledger.size = ledger.published_size = 0;  // someone has removed the folder
    if (!missing && size != ledger.size) std::filesystem::resize_file(events_file(), ledger.size);
  }

  std::filesystem::path events_file() const { return trace_.stem_.string() + ".events"; }

  void commit() const {
    const Ledger& ledger = trace_.ledger_;
    std::string text = fmt::format("{} {} {} {} {}", ledger.base_ns, ledger.number, ledger.size,
                                   ledger.published_size, ledger.dropped);
    for (const auto& [rank, pid] : ledger.ranks) text += fmt::format(" {} {}", rank, pid);
    write_atomically(ledger_file(), text);
  }
  void remove_all() const {
    for (const char* extension : {".ledger", ".events", ".lock"})
      std::filesystem::remove(trace_.stem_.string() + extension);
  }

 private:
  std::filesystem::path ledger_file() const { return trace_.stem_.string() + ".ledger"; }

  FileLock lock_;
  MergedTrace& trace_;
};

bool MergedTrace::Ledger::has_living_rank() const {
  return std::ranges::any_of(ranks, [](const auto& rank) {
    return rank.second > 0 && rank.second != getpid() &&
           (kill(rank.second, 0) == 0 || errno == EPERM);
  });
}

MergedTrace::MergedTrace(MergedFile& file, std::uint64_t max_bytes, Host host)
    : file_(file),
      max_bytes_(max_bytes),
      host_(host),
      sharers_(file.differs_by_rank() ? 1 : host.run().local_world_size),
      identity_(trace_identity(host.run())) {
  const std::filesystem::path path = file.path();
  stem_ = path.parent_path() / ("." + path.filename().string());
  Turn turn(*this);
  const std::int64_t self = host.run().local_rank;
  // A ledger that has this rank in it already is an earlier attempt's.
  const bool joins =
      !ledger_.ranks.empty() && (!ledger_.ranks.contains(self) || ledger_.has_living_rank());
  try {
    file.start(joins);
  } catch (...) {
    if (ledger_.ranks.empty()) turn.remove_all();
    throw;
  }
  if (!joins) {
    finish_earlier_attempt(turn);
    std::filesystem::remove(turn.events_file());
    ledger_ = {identity_.base_ns, file.free_number()};
  }
  identity_.base_ns = ledger_.base_ns;
  ledger_.ranks[self] = getpid();
  turn.commit();
}

/// One that was killed may have added windows since its last copy.
void MergedTrace::finish_earlier_attempt(Turn& turn) {
  if (ledger_.size == ledger_.published_size || file_.overwrites()) return;
  publish(turn, true);
}

void MergedTrace::add(const AtomicFile& source, std::uint64_t begin, std::uint64_t end,
                      const Window& window) {
  if (is_full_) return;
  Turn turn(*this);
  is_full_ = ledger_.size + (end - begin) > max_bytes_;
  if (is_full_) {
    host_.warning(fmt::format(
        "the merged trace has reached merged_trace_max_size, and takes no window from step {} on; "
        "each still gets its own file",
        window.first_batch));
    return;
  }
  AppendFile events(turn.events_file(), AppendFile::Content::bytes);
  const auto append = [&](std::string_view bytes) {
    events.append(bytes);
    ledger_.size += bytes.size();
  };
  const TraceWriter writer(identity_);
  std::string text;
  if (ledger_.size == 0) {
    writer.header(text);
  } else if (!has_added_) {
    writer.name_process(text);
  }
  append(text);
  source.read_back(begin, end, append);
  has_added_ = true;
  ledger_.dropped += window.dropped;
  position_ = *window.position;
  turn.commit();
}

void MergedTrace::refresh() {
  const Clock::time_point start = Clock::now();
  if (ledger_.size == ledger_.published_size) return;
  if (start < next_copy_ && ledger_.size < 2 * ledger_.published_size) return;
  try {
    Turn turn(*this);
    if (ledger_.size > 0) publish(turn, false);
  } catch (const std::system_error& error) {
    if (!is_disk_full(error)) throw;  // nothing is lost, and a later copy will catch up
  }
  constexpr int rest_per_copy = 100;  // 1% of this thread's time
  next_copy_ = start + (Clock::now() - start) * rest_per_copy;
}

void MergedTrace::publish(Turn& turn, bool is_last) {
  AtomicFile copy(stem_.parent_path());
  copy.append(turn.events_file());
  std::string footer;
  TraceWriter::footer(footer, ledger_.dropped);
  copy.write(footer);
  // Only one rank announces the file, or a store could take an older copy after a newer one.
  file_.publish(copy, position_, ledger_.number,
                is_last || host_.run().local_rank == 0 || sharers_ == 1);
  ledger_.published_size = ledger_.size;
  turn.commit();
}

MergedTrace::~MergedTrace() {
  try {
    close();
  } catch (const std::exception& error) {
    host_.warning(error.what());
  }
}

void MergedTrace::close() {
  if (std::exchange(is_closed_, true)) return;
  Turn turn(*this);
  ledger_.ranks[host_.run().local_rank] = 0;
  turn.commit();
  if (ledger_.has_living_rank())
    return;  // that one will publish; or if it dies, `looptap merge` can
  if (ledger_.size > 0 && (ledger_.size != ledger_.published_size || sharers_ > 1))
    publish(turn, true);

  std::vector<std::int64_t> lacking;
  for (std::int64_t local = 0; local < sharers_ && sharers_ > 1; ++local) {
    if (!ledger_.ranks.contains(local) || ledger_.ranks[local] != 0) lacking.push_back(local);
  }
  if (!lacking.empty() && ledger_.size > 0) {
    host_.warning(fmt::format(
        "the merged trace may lack windows of local rank {}, which died or has not started",
        fmt::join(lacking, ", ")));
  }
  if (std::ssize(ledger_.ranks) >= sharers_ || ledger_.size == 0) turn.remove_all();
}

}  // namespace looptap::plugins
