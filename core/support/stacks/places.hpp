// Where a thread is as its job crashes or hangs: as JSON for the files, and in words for the log
// and the report. The functions for words throw if the JSON lacks something.
#pragma once

#include <fmt/format.h>

#include <looptap/plugin/text.hpp>
#include <nlohmann/json.hpp>

#include "support/stacks/stacks.hpp"

namespace looptap {

inline bool is_collective(std::string_view function) {
  // The store is where ranks meet before they train, and gloo has idle threads of its own.
  return (function.starts_with("c10d::") && function.find("Store") == function.npos &&
          !function.ends_with("runLoop")) ||
         function.starts_with("MPI_") || function.starts_with("PMPI_") ||
         function.starts_with("nccl");
}

/// CUDA's waits spin, so a thread in one uses as much CPU time as one that computes.
inline bool is_device_wait(const looptap_frame& frame) {
  static constexpr std::array names{"cudaStreamSynchronize", "cudaEventSynchronize",
                                    "cudaDeviceSynchronize", "synchronizeStream",
                                    "synchronizeEvent",      "synchronizeDevice"};
  const std::string_view function = frame.function;
  // A launch that finds the queue full waits in the driver too.
  return std::string_view(frame.library).find("libcuda.so") != std::string_view::npos ||
         std::ranges::any_of(names, [&](const char* name) { return function.ends_with(name); });
}

/// `frames` come innermost first, and `open_spans` are those of all threads.
inline nlohmann::json place_of(std::int64_t thread, std::string_view thread_name,
                               std::span<const looptap_frame> frames,
                               std::span<const looptap_record> open_spans) {
  constexpr std::size_t most_frames = 30;
  using nlohmann::json;
  const NamedStack named = name_stack(frames);
  json own = json::array();
  for (auto frame = named.own.rbegin(); frame != named.own.rend(); ++frame) {
    const std::string function = *frame->function != '\0' ? function_name(*frame) : frame->library;
    const json entry{function, source_line(*frame)};
    if (own.size() < most_frames && (own.empty() || own.back() != entry)) own.push_back(entry);
  }
  bool is_in_collective = std::ranges::any_of(frames, is_collective, &looptap_frame::function);
  json spans = json::array();
  for (const looptap_record& raw : open_spans) {
    const Record span(raw);
    if (span.thread() != thread || span.name().starts_with("event/")) continue;
    if (span.name() != "collective_wait") spans.push_back(span.name());  // the share says that
    is_in_collective = is_in_collective || span.category() == "collective";
  }
  const auto innermost = std::ranges::find_if(
      frames, [](const looptap_frame& each) { return *each.function != '\0'; });
  std::string callee = named.callee;
  if (own.empty() && !callee.starts_with("aten::") && innermost != frames.end())
    callee = innermost->function;
  return {{"thread", thread},
          {"name", thread_name},
          {"spans", spans},
          {"frames", own},
          {"callee", callee},
          {"is_in_collective", is_in_collective},
          {"is_in_device_wait", std::ranges::any_of(frames, is_device_wait)}};
}

/// "in step 23 (backward)", from the keys `step`, `is_in_step` and `share`.
inline std::string step_in_words(const nlohmann::json& moment) {
  const std::int64_t step = moment.at("step");
  const std::string share = moment.at("share");
  const std::string phase = share == "other" ? "" : " (" + printable(share) + ")";
  if (moment.at("is_in_step").get<bool>()) return fmt::format("in step {}{}", step, phase);
  if (step <= 0) return "before its first step" + phase;
  return fmt::format("between steps {} and {}{}", step - 1, step, phase);
}

/// "`load` (data.cpp:21)"
inline std::string frame_in_words(const nlohmann::json& frame) {
  const std::string line = frame.at(1);
  return "`" + printable(frame.at(0).get<std::string>()) + "`" +
         (line.empty() ? "" : " (" + printable(line) + ")");
}

/// ", inside `allreduce`, in `load` (data.cpp:21), which calls `read`"; or "".
inline std::string code_in_words(const nlohmann::json& place) {
  const std::string callee = printable(place.at("callee").get<std::string>());
  std::string text;
  if (!place.at("spans").empty())
    text += ", inside `" + printable(place.at("spans").back().get<std::string>()) + "`";
  if (place.at("frames").empty()) return text + (callee.empty() ? "" : ", in `" + callee + "`");
  text += ", in " + frame_in_words(place.at("frames").at(0));
  return text + (callee.empty() ? "" : ", which calls `" + callee + "`");
}

/// "Called from `a` (x.cpp:1), `main` (x.cpp:9)."; or "".
inline std::string callers_in_words(const nlohmann::json& place) {
  constexpr std::size_t most = 5;
  const nlohmann::json& frames = place.at("frames");
  std::string text;
  for (std::size_t i = 1; i < std::min(frames.size(), most + 1); ++i)
    text += (i == 1 ? "Called from " : ", ") + frame_in_words(frames.at(i));
  return text.empty() ? "" : text + (frames.size() > most + 1 ? " and so on." : ".");
}

inline std::string thread_in_words(const nlohmann::json& place) {
  return fmt::format("thread {} ({})", place.at("thread").get<std::int64_t>(),
                     printable(place.at("name").get<std::string>()));
}

/// "crashed in step 23 (backward) with SIGSEGV, ...", without its subject, from a crash.json.
inline std::string crash_in_words(const nlohmann::json& crash) {
  const std::string signal = printable(crash.at("signal").get<std::string>());
  const std::string cause = printable(crash.at("cause").get<std::string>());
  const std::string exception = printable(crash.at("exception").get<std::string>());
  const nlohmann::json& place = crash.at("place");
  const std::string when = step_in_words(crash);
  std::string where = code_in_words(place);
  const bool is_on_loop = crash.at("is_on_loop");
  if (!crash.at("is_fault").get<bool>()) {
    if (!signal.empty()) {
      return fmt::format("was ended by {} {}{}", signal == "SIGINT" ? "Ctrl-C" : signal, when,
                         is_on_loop ? where : "");
    }
    return crash.at("is_exact").get<bool>() ? "was killed " + when + where
                                            : "was killed, and was last seen " + when + where;
  }
  if (!is_on_loop) where = ", on " + thread_in_words(place) + where;
  if (signal.empty()) return fmt::format("crashed {}{}: {}", when, where, exception);
  return fmt::format("crashed {}{}: {}{}", when, where, signal, cause.empty() ? "" : ", " + cause);
}

/// One paragraph for each of the `threads` of hang.json.
inline std::string threads_in_words(const nlohmann::json& threads) {
  std::string text;
  for (const nlohmann::json& place : threads) {
    const std::int64_t alike = place.at("alike");
    const std::int64_t owner = place.at("mutex_owner");
    text += text.empty() ? "" : "\n";
    text += (place.at("is_loop").get<bool>() ? "the loop's " : "") + thread_in_words(place);
    if (alike > 0) text += fmt::format(" and {} like it", alike);
    text += ": " + printable(place.at("state").get<std::string>());
    if (owner != 0) text += fmt::format(" for a mutex that thread {} holds", owner);
    for (const nlohmann::json& span : place.at("spans"))
      text += "\n  inside `" + printable(span.get<std::string>()) + "`";
    if (const std::string callee = place.at("callee"); !callee.empty())
      text += "\n  in `" + printable(callee) + "`";
    for (const nlohmann::json& frame : place.at("frames"))
      text += "\n  in " + frame_in_words(frame);
  }
  return text;
}

}  // namespace looptap
