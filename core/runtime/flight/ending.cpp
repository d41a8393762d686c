#include "runtime/flight/ending.hpp"

#include <sys/prctl.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "record/flight_log.hpp"
#include "secrets/redact.hpp"
#include "stacks/capture.hpp"
#include "stacks/script_frames.hpp"
#include "support/system/thread_id.hpp"

namespace looptap::runtime {
namespace {

using formats::flight::Ending;
using record::FlightLog;

template <std::size_t Size>
void set_text(std::array<char, Size>& field, std::string_view text) {
  field[text.copy(field.data(), Size - 1)] = '\0';
}

/// Addresses mean nothing once the process is gone, so each is kept as a place in a file.
void write_stack(std::span<const stacks::Address> given, const void* signal_context,
                 Ending& ending) {
  std::array<stacks::Address, std::tuple_size_v<decltype(ending.frames)>> addresses{};
  std::array<const stacks::Library*, std::tuple_size_v<decltype(ending.libraries)>> listed{};
  if (given.empty()) given = std::span(addresses).first(stacks::capture(addresses, signal_context));
  ending.depth = static_cast<std::uint32_t>(std::min(given.size(), addresses.size()));
  std::size_t script_frames = 0;
  for (std::size_t i = 0; i < ending.depth; ++i) {
    const formats::flight::ScriptFrame* named = stacks::script_frame_at(given[i]);
    if (named != nullptr && script_frames < ending.script_frames.size()) {
      ending.script_frames[script_frames] = *named;
      ending.frames[i] = {Ending::Frame::in_script, script_frames++};
      continue;
    }
    const stacks::Library* library = stacks::library_of(given[i]);
    const auto index = static_cast<std::size_t>(
        std::ranges::find_if(listed, [&](auto* it) { return it == library || it == nullptr; }) -
        listed.begin());
    ending.frames[i] = {listed.size(), given[i]};
    if (library == nullptr || index == listed.size()) continue;
    listed[index] = library;
    ending.frames[i] = {index, given[i] - library->load_bias};
    Ending::Library& entry = ending.libraries[index];
    entry.size = library->stamp.size;
    entry.modified_ns = library->stamp.modified_ns;
    entry.is_programs = library->is_programs ? 1 : 0;
    set_text(entry.path, library->path);
  }
}

void write_place(formats::flight::File& file) {
  formats::flight::Progress& now = file.progress;
  file.ending.progress = {FlightLog::load(now.records),     FlightLog::load(now.activity),
                          FlightLog::load(now.step),        FlightLog::load(now.step_begin),
                          FlightLog::load(now.loop_thread), {}};
  for (std::size_t i = 0; i < file.open_spans.size(); ++i) {
    FlightLog::Cell& cell = file.open_spans[i];
    file.ending.open_spans[i] = {FlightLog::load(cell.begin), FlightLog::load(cell.name),
                                 FlightLog::load(cell.thread_name), FlightLog::load(cell.thread),
                                 0};
  }
}

}  // namespace

void write_ending(const looptap_ending& ending, std::span<const std::uintptr_t> stack,
                  formats::flight::File& file) noexcept {
  Ending& noted = file.ending;
  FlightLog::store(noted.is_written, 0);
  write_place(file);  // first, since the other threads run on
  noted.tick = record::now();
  noted.flags = ending.flags;
  noted.signal = ending.signal;
  const auto* info = static_cast<const siginfo_t*>(ending.signal_info);
  noted.code = info != nullptr ? info->si_code : 0;
  noted.address = noted.code > 0 ? reinterpret_cast<std::uintptr_t>(info->si_addr) : 0;
  noted.stack_pointer = 0;
#ifdef __x86_64__
  if (const auto* context = static_cast<const ucontext_t*>(ending.signal_context))
    noted.stack_pointer = context->uc_mcontext.gregs[REG_RSP];
#endif
  noted.thread = this_thread_id();
  prctl(PR_GET_NAME, noted.thread_name.data());
  if (ending.signal_context == nullptr && ending.signal == 0)
    secrets::learn_from_process();  // it allocates, which a signal handler must not
  secrets::redact_into(noted.text, ending.text);
  write_stack(stack, ending.signal_context, noted);
  FlightLog::store(noted.is_written, 1);
}

bool has_standing_ending(formats::flight::File& file) noexcept {
  Ending& noted = file.ending;
  if (FlightLog::load(noted.is_written) == 0) return false;
  return (noted.flags & LOOPTAP_ENDING_IS_CERTAIN) != 0 ||
         ((noted.flags & LOOPTAP_ENDING_IS_FAULT) != 0 &&
          noted.progress.step == FlightLog::load(file.progress.step));
}

}  // namespace looptap::runtime
