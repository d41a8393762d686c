#include "stacks/crashes.hpp"

#include <csignal>
#include <cstring>
#include <fstream>
#include <looptap/plugin/files/names.hpp>

#include "base/failure_text.hpp"
#include "formats/control/control_files.hpp"
#include "formats/flight/trace.hpp"
#include "infer/time_split.hpp"
#include "stacks/frames.hpp"
#include "support/stacks/places.hpp"
#include "support/system/signals.hpp"

namespace looptap::stacks {
namespace {

using formats::flight::Ending;
using nlohmann::json;

template <std::size_t Size>
std::string text_of(const std::array<char, Size>& field) {
  return {field.data(), strnlen(field.data(), Size)};
}

/// `changed` is set to a file of the program's that is no longer the one that ran.
Frames name_frames(const Ending& ending, std::string& changed) {
  std::map<std::uint64_t, ObjectFile> files;
  Frames frames;
  for (std::size_t i = 0; i < std::min<std::size_t>(ending.depth, ending.frames.size()); ++i) {
    const auto [index, address] = ending.frames.at(i);
    if (index == Ending::Frame::in_script && address < ending.script_frames.size())
      frames.push_back(frame_of(ending.script_frames.at(address)));
    // Recursion repeats a frame, and each look-up takes time.
    if (index >= ending.libraries.size() || (i > 0 && ending.frames.at(i - 1).address == address))
      continue;
    const Ending::Library& noted = ending.libraries.at(index);
    const Library library{.path = text_of(noted.path), .is_programs = noted.is_programs != 0};
    std::vector<SourcePlace> places;
    if (noted.size > 0 &&
        FileStamp::of(library.path.c_str()) == FileStamp{noted.size, noted.modified_ns}) {
      places = files.try_emplace(index, library.path, library.is_programs)
                   .first->second.places_at(address);
    } else if (library.is_programs) {
      changed = library.path;
    }
    std::ranges::move(frames_of(std::move(places), library), std::back_inserter(frames));
  }
  return frames;
}

/// What the signal's details say beyond its name.
std::string cause_of(const Ending& ending) {
  constexpr std::uint64_t nearby = 1 << 16;
  if (ending.code <= 0) return "";  // a process has sent it
  if (ending.signal == SIGFPE)
    return ending.code == FPE_INTDIV ? "an integer division by zero" : "";
  if (ending.signal != SIGSEGV || ending.code == SI_KERNEL) return "";
  if (ending.address < nearby) return "a null pointer";
  if (ending.address + nearby - ending.stack_pointer < 2 * nearby) return "a stack overflow";
  return fmt::format("a bad address, {:#x}", ending.address);
}

void add_ending(const formats::Flight& flight, const Ending& ending, json& crash) {
  std::string changed;
  const Frames named = name_frames(ending, changed);
  std::vector<looptap_frame> frames(named.size());
  std::ranges::transform(named, frames.begin(), &Frame::abi);
  json place = place_of(ending.thread, text_of(ending.thread_name), frames, flight.open_spans());
  if (place.at("callee").get<std::string>().starts_with("__cxa_")) place["callee"] = "";
  const std::string text = text_of(ending.text);
  crash.update({{"signal", ending.signal != 0 ? signal_name(ending.signal) : ""},
                {"cause", cause_of(ending)},
                // LibTorch appends a stack of its own, without lines.
                {"exception", text.substr(0, text.find("\nException raised from"))},
                {"is_fault", (ending.flags & LOOPTAP_ENDING_IS_FAULT) != 0},
                {"is_on_loop", flight.progress().loop_thread == 0 ||
                                   ending.thread == flight.progress().loop_thread},
                {"changed_file", changed},
                {"place", std::move(place)}});
}

json describe_crash(const formats::Flight& flight) {
  const formats::flight::Progress& at = flight.progress();
  const Ending* ending = flight.ending();
  const bool has_ending = ending != nullptr && !flight.has_outlived_ending();
  json crash{{"version", 1},
             {"started_ns", flight.head().start_ns},
             {"ended_ns", flight.end_ns()},
             {"step", formats::step_of(at)},
             {"is_in_step", formats::is_in_step(at)},
             {"share", infer::name_of(infer::TimeSplit::share_in(at.activity))},
             {"is_exact", has_ending || flight.head().is_copy == 0},
             {"signal", ""},
             {"cause", ""},
             {"exception", ""},
             {"is_fault", false},
             {"is_on_loop", true},
             {"changed_file", ""},
             {"earlier_signal", ending != nullptr && !has_ending
                                    ? fmt::format("{} in step {}", signal_name(ending->signal),
                                                  formats::step_of(ending->progress))
                                    : ""},
             {"place", place_of(at.loop_thread, "", {}, flight.open_spans())}};
  if (has_ending) add_ending(flight, *ending, crash);
  // As it will be read back, which mends bytes that are no UTF-8.
  return json::parse(crash.dump(-1, ' ', false, json::error_handler_t::replace));
}

std::filesystem::path crash_file(const std::filesystem::path& run_folder, std::int64_t rank) {
  return run_folder / ("crash" + rank_suffix(rank) + ".json");
}

std::string read_flight_file(const std::filesystem::path& file) {
  std::string bytes(sizeof(formats::flight::File), '\0');
  std::ifstream stream(file, std::ios::binary);
  bytes.resize(stream.read(bytes.data(), std::ssize(bytes)).gcount());
  return bytes;
}

}  // namespace

json read_crash_file(const std::filesystem::path& run_folder, std::int64_t rank) {
  try {
    json crash = formats::ControlFiles::read(crash_file(run_folder, rank)).value_or(json());
    // It throws unless all is there that the findings will read.
    crash_in_words(crash);
    callers_in_words(crash.at("place"));
    for (const char* key : {"started_ns", "ended_ns"})
      static_cast<void>(crash.at(key).get<std::int64_t>());
    for (const char* key : {"changed_file", "earlier_signal"})
      static_cast<void>(crash.at(key).get<std::string>());
    return crash.at("version") == 1 ? crash : json();
  } catch (const std::exception&) {
    return {};
  }
}

std::optional<Recovered> recover_crash(const std::filesystem::path& run_folder, std::int64_t rank,
                                       std::string* problem) {
  const std::filesystem::path file = formats::ControlFiles(run_folder).flight(rank);
  if (std::error_code missing; !std::filesystem::is_regular_file(file, missing))
    return std::nullopt;
  try {
    Recovered recovered{formats::Flight(read_flight_file(file)), read_crash_file(run_folder, rank)};
    // The file keeps the names of the frames, after the program has been rebuilt.
    if (!recovered.crash.is_null() &&
        recovered.crash.at("started_ns") == recovered.flight.head().start_ns &&
        recovered.crash.at("changed_file") == "")
      return recovered;
    const bool has_trace = !recovered.crash.is_null() &&
                           recovered.crash.at("started_ns") == recovered.flight.head().start_ns;
    recovered.crash = describe_crash(recovered.flight);
    base::failure_of([&] {
      if (!has_trace) {
        formats::write_flight_trace(recovered.flight, run_folder, "crash",
                                    "the job " + crash_in_words(recovered.crash));
      }
      formats::ControlFiles::write(crash_file(run_folder, rank), recovered.crash);
    });
    return recovered;
  } catch (const std::exception& error) {
    if (problem != nullptr) *problem = file.string() + ": " + error.what();
    return std::nullopt;
  }
}

}  // namespace looptap::stacks
