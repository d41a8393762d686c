#include "runtime/flight/flight_file.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/vfs.h>

#include <looptap/plugin/files/atomic_file.hpp>

#include "base/failure_text.hpp"
#include "formats/control/control_files.hpp"
#include "formats/flight/trace.hpp"
#include "runtime/flight/ending.hpp"
#include "stacks/crashes.hpp"
#include "stacks/libraries.hpp"

namespace looptap::runtime {
namespace {

using formats::flight::File;
using record::FlightLog;

constexpr std::chrono::milliseconds flight_interval{250};
constexpr int ticks_between_copies = 8;
constexpr int ticks_to_begin_closing = 8;
constexpr std::size_t records_in_a_copy = 4096;

/// On a network, a store to a mapped page can wait for the server. Where blocks are copied on
/// write, as on Btrfs and ZFS, it raises SIGBUS once the disk is full.
bool is_safe_to_map(const std::filesystem::path& folder) {
  constexpr std::array<std::int64_t, 4> safe{EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, TMPFS_MAGIC,
                                             OVERLAYFS_SUPER_MAGIC};
  struct statfs system{};
  return statfs(folder.c_str(), &system) == 0 && std::ranges::count(safe, system.f_type) > 0;
}

/// `ulimit -f`
rlim_t largest_file() {
  rlimit size{};
  return getrlimit(RLIMIT_FSIZE, &size) == 0 ? size.rlim_cur : 0;
}

/// Whether a store to the mapped file has failed, as when someone has cut the file short.
bool is_own_fault(const looptap_ending& ending, const File& file) {
  const auto* info = static_cast<const siginfo_t*>(ending.signal_info);
  return ending.signal == SIGBUS && info != nullptr && info->si_code > 0 &&
         reinterpret_cast<std::uintptr_t>(info->si_addr) - reinterpret_cast<std::uintptr_t>(&file) <
             sizeof(File);
}

}  // namespace

void FlightFile::keep(std::int64_t steps) {
  const bool is_new = recorder_.flight_log() == nullptr;
  FlightLog& log = recorder_.keep_flight_log();
  formats::flight::Head& head = log.file().head;
  FlightLog::store(head.steps_to_keep, std::max(head.steps_to_keep, steps));
  if (!is_new) return;
  head.start_ns = run_.start_ns;
  head.rank = run_.rank;
  head.local_rank = run_.local_rank;
  head.node_rank = run_.node_rank;
  head.world_size = run_.world_size;
  head.clock_offset_ns = run_.clock_offset_ns;
  head.clock_error_ns = run_.clock_error_ns;
  head.run_name = FlightLog::key_of(record::intern(run_.name));
  head.anchor_tick = record::now();
  head.anchor_ns = clock_.map_at(head.anchor_tick).ns;
  update_clock();
  log.add_names();
  log.set_step(position_.batch, 0);
  time_split_.show_in(log.file().progress.activity);
  stacks::refresh_libraries();
  if (has_started_) open();
}

void FlightFile::start(bool has_folder, ExitGate& exit_gate) {
  has_started_ = true;
  exit_gate_ = &exit_gate;
  if (has_folder) {
    path_ = formats::ControlFiles(run_.folder).flight(run_.rank);
    temporary_ = path_ + ".tmp";
    temporary_at_ending_ = path_ + ".last.tmp";
    if (run_.if_exists != LOOPTAP_IF_EXISTS_OVERWRITE)
      stacks::recover_crash(run_.folder, run_.rank);
    for (const std::string& old : {path_, temporary_, temporary_at_ending_}) unlink(old.c_str());
  }
  if (recorder_.flight_log() != nullptr) open();
}

void FlightFile::open() {
  if (!path_.empty()) {
    const char* failure = base::failure_of([&] { map_file(); });
    if (failure != nullptr)
      log_.write(LOOPTAP_LOG_WARNING, std::string("a crash may leave no record: ") + failure);
    if (is_copied_) write_copy(0, temporary_);
  }
  ticker_ = std::make_unique<Ticker>("flight", flight_interval, [this] { tick(); });
}

void FlightFile::map_file() {
  const std::filesystem::path folder = std::filesystem::path(path_).parent_path();
  is_copied_ = true;
  if (!is_safe_to_map(folder) || largest_file() < sizeof(File)) return;
  File& memory = recorder_.flight_log()->file();
  AtomicFile file(folder);
  // Writing every byte reserves the blocks, so that a disk that fills later cannot raise SIGBUS.
  file.write({reinterpret_cast<const char*>(&memory), sizeof(memory)});
  file.publish(path_);
  detail::Descriptor descriptor;
  if (!descriptor.open(path_.c_str(), O_RDWR)) return;
  // A failure may have unmapped the old memory, so it is first tried at another address.
  void* trial =
      mmap(nullptr, sizeof(memory), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor.get(), 0);
  is_copied_ = trial == MAP_FAILED || mremap(trial, sizeof(memory), sizeof(memory),
                                             MREMAP_MAYMOVE | MREMAP_FIXED, &memory) == MAP_FAILED;
}

void FlightFile::update_clock() noexcept {
  formats::flight::Head& head = recorder_.flight_log()->file().head;
  const record::Tick now = record::now();
  FlightLog::store(head.ns_per_tick, clock_.map_at(now).ns_per_tick);
  FlightLog::store(head.alive_tick, now);
}

void FlightFile::tick() noexcept {
  update_clock();
  base::failure_of(stacks::refresh_libraries);  // for a stack in a library that was loaded late
  recorder_.flight_log()->add_names();
  ExitGate* gate = exit_gate_;
  if (gate != nullptr && gate->is_interrupted() &&
      ++ticks_since_interrupt_ >= ticks_to_begin_closing)
    gate->raise_if_interrupted();
  if (is_copied_ && ++ticks_ % ticks_between_copies == 0 &&
      !has_standing_ending(recorder_.flight_log()->file()))
    write_copy(records_in_a_copy, temporary_);
}

void FlightFile::write_copy(std::size_t most_records, const std::string& temporary) noexcept {
  File& file = recorder_.flight_log()->file();
  const rlim_t limit = largest_file();
  if (limit < offsetof(File, ring)) return;
  if (limit < sizeof(File)) most_records = 0;  // the ending and the open spans still fit
  const detail::QuietWrites quiet;
  FlightLog::store(file.head.is_copy, 1);
  detail::Descriptor copy;
  bool is_whole = copy.open(temporary.c_str(), O_WRONLY | O_CREAT | O_TRUNC) &&
                  ftruncate(copy.get(), offsetof(File, ring)) == 0;
  const auto write_part = [&](const void* begin, std::size_t size) {
    const off_t offset = static_cast<const char*>(begin) - reinterpret_cast<const char*>(&file);
    is_whole = is_whole &&
               syscall(SYS_pwrite64, copy.get(), begin, size, offset) == static_cast<long>(size);
  };
  write_part(&file, offsetof(File, text));
  write_part(file.text.data(), FlightLog::load(file.head.text_used));
  const std::uint64_t end = FlightLog::load(file.progress.records);
  for (std::uint64_t at = end - std::min<std::uint64_t>(end, most_records); at < end;) {
    const std::size_t slot = at % file.ring.size();
    const std::size_t count = std::min<std::uint64_t>(end - at, file.ring.size() - slot);
    write_part(&file.ring[slot], count * sizeof(file.ring[0]));
    at += count;
  }
  if (copy.close() && is_whole) rename(temporary.c_str(), path_.c_str());
}

void FlightFile::read_progress(looptap_progress& progress) const noexcept {
  FlightLog* log = recorder_.flight_log();
  if (log == nullptr) return;
  formats::flight::Progress& now = log->file().progress;
  const std::uint64_t step = FlightLog::load(now.step);
  const std::uint64_t activity = FlightLog::load(now.activity);
  progress.is_in_step = step % 2;
  progress.batch = static_cast<std::int64_t>(step / 2);
  progress.loop_thread = FlightLog::load(now.loop_thread);
  progress.share = infer::name_of(infer::TimeSplit::share_in(activity));
  progress.evaluated = activity >> 8;
}

std::filesystem::path FlightFile::save(const std::string& reason, const std::string& message) {
  if (path_.empty() || recorder_.flight_log() == nullptr)
    throw Error("the run keeps no flight file");
  if (reason.empty() ||
      reason.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") != std::string::npos)
    throw Error("a reason has only small letters and underscores");
  update_clock();
  return formats::write_flight_trace(formats::Flight::of_running(recorder_.flight_log()->file()),
                                     run_.folder, reason, message);
}

bool FlightFile::note_ending(const looptap_ending& ending,
                             std::span<const std::uintptr_t> stack) noexcept {
  FlightLog* log = recorder_.flight_log();
  if (log == nullptr || is_closed_) return false;
  if (is_own_fault(ending, log->file())) {
    log->leave_file();  // the instruction then succeeds when it runs again
    return false;
  }
  // Another thread may be failing too, and this one must not end the process before it is done.
  for (int waited = 0; is_noting_.exchange(true); ++waited) {
    const timespec pause{0, 10'000'000};
    if (waited == 200) return false;
    nanosleep(&pause, nullptr);
  }
  const bool is_news = !has_standing_ending(log->file());
  if (is_news) write_ending(ending, stack, log->file());
  if (is_news && is_copied_) write_copy(log->file().ring.size(), temporary_at_ending_);
  is_noting_ = false;
  return is_news;
}

bool FlightFile::close_and_raise(int signal) noexcept {
  ExitGate* gate = exit_gate_;
  if (gate != nullptr) gate->interrupt(signal);
  return gate != nullptr;
}

void FlightFile::begin_closing() {
  exit_gate_ = nullptr;
  FlightLog* log = recorder_.flight_log();
  keeps_file_ = log != nullptr && has_standing_ending(log->file());
}

void FlightFile::close() {
  ticker_.reset();
  is_closed_ = true;
  if (recorder_.flight_log() == nullptr || path_.empty()) return;
  is_copied_ = false;
  if (!keeps_file_) unlink(path_.c_str());
  recorder_.flight_log()->leave_file();
}

}  // namespace looptap::runtime
