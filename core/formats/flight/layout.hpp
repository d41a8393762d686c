// The flight file, as it lies in memory and on the disk. docs/formats.md describes it. A change to
// any of these structs needs a new version.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace looptap::formats::flight {

inline constexpr std::array<char, 8> magic{'L', 'T', 'F', 'L', 'I', 'G', 'H', 'T'};
inline constexpr std::uint32_t version = 1;

/// Times are the recorder's ticks, and names are keys of the text table.
struct Head {
  std::array<char, 8> magic;
  std::uint32_t version;
  std::uint32_t is_copy;  // so the job may have gone on after it
  std::int64_t start_ns;
  std::int64_t rank;
  std::int64_t local_rank;
  std::int64_t node_rank;
  std::int64_t world_size;
  std::int64_t clock_offset_ns;
  std::int64_t clock_error_ns;
  std::uint64_t run_name;
  std::uint64_t anchor_tick;
  std::int64_t anchor_ns;
  double ns_per_tick;
  std::uint64_t alive_tick;
  std::int64_t steps_to_keep;
  std::uint64_t text_used;
};

/// One cache line, which is all that the loop writes outside the ring.
struct Progress {
  std::uint64_t records;   // how many have been added to the ring
  std::uint64_t activity;  // the share in the low byte, under a count that rises in evaluations
  std::uint64_t step;      // twice the step, plus 1 while it is running
  std::uint64_t step_begin;
  std::int64_t loop_thread;
  std::array<std::uint64_t, 3> unused;
};

struct OpenSpan {
  std::uint64_t begin;  // 0 while there is none; written last
  std::uint64_t name;
  std::uint64_t thread_name;
  std::int32_t thread;
  std::uint32_t unused;
};

/// A line of a script, which no file of machine code can name later. Its texts end in NUL.
struct ScriptFrame {
  std::int32_t line;
  std::uint32_t is_programs;
  std::array<char, 88> function;
  std::array<char, 160> file;  // its end, if it is longer
};

/// How the process is about to end, as a signal handler or a terminate handler saw it.
struct Ending {
  struct Library {
    std::uint64_t size;
    std::int64_t modified_ns;
    std::uint32_t is_programs;
    std::array<char, 1004> path;
  };
  struct Frame {
    static constexpr std::uint64_t in_script = UINT64_MAX;

    std::uint64_t library;  // past the last if it is not known; or in_script
    std::uint64_t address;  // in that file; or its place in script_frames
  };

  std::uint32_t is_written;
  std::uint32_t flags;  // as in looptap_ending
  std::int32_t signal;
  std::int32_t code;
  std::uint64_t address;
  std::uint64_t stack_pointer;
  std::uint64_t tick;
  std::int32_t thread;
  std::uint32_t depth;
  Progress progress;
  std::array<char, 16> thread_name;
  std::array<char, 4096> text;
  std::array<Frame, 128> frames;
  std::array<Library, 16> libraries;
  std::array<ScriptFrame, 64> script_frames;
  std::array<OpenSpan, 1024> open_spans;
};

/// An entry of the text table. Its name and category follow, padded to 8 bytes.
struct Text {
  std::uint64_t key;
  std::uint32_t name_size;
  std::uint32_t category_size;
};

/// Beside the kinds of looptap_record, and 0 for an arg of the record that follows.
inline constexpr std::uint8_t step_kind = 16;

/// - An arg has its type in `flags` and its bits in `begin`.
/// - A metric has its value's bits in `detail`.
/// - A step stands for `name` steps from `batch` on, whose time counts from the tick `detail`.
struct Record {
  std::uint32_t number;  // the low bits of its place among all that were added
  std::uint32_t check;
  std::uint64_t begin;
  std::uint64_t end;
  std::uint64_t detail;
  std::uint64_t name;
  std::uint64_t thread_name;
  std::int64_t batch;
  std::int32_t thread;
  std::uint8_t kind;
  std::uint8_t flags;
  std::uint16_t unused;

  /// Tells a whole record from one that was being written, or never was.
  std::uint32_t checksum() const {
    std::uint64_t hash = number + 1ULL;
    for (const std::uint64_t word :
         {begin, end, detail, name, thread_name, static_cast<std::uint64_t>(batch),
          (static_cast<std::uint64_t>(thread) << 16) | (unsigned{kind} << 8U) | flags})
      hash = std::rotl((hash ^ word) * 0x9e3779b97f4a7c15, 32);
    return static_cast<std::uint32_t>(hash) | 1U;
  }
};

struct File {
  Head head;
  Progress progress;
  Ending ending;
  std::array<OpenSpan, 1024> open_spans;
  alignas(8) std::array<char, std::size_t{1} << 20> text;
  std::array<Record, 65'536> ring;  // a copy may end inside it, and have holes
};

static_assert(sizeof(Head) == 128 && sizeof(Progress) == 64 && sizeof(Record) == 64);
static_assert(sizeof(Ending) == 71'808 && offsetof(File, ring) == 1'153'344);

}  // namespace looptap::formats::flight
