// Names the functions and source lines at addresses of this process.
#pragma once

#include <looptap/abi.h>

#include <span>
#include <string>
#include <vector>

#include "stacks/libraries.hpp"
#include "stacks/object_file.hpp"
#include "stacks/script_frames.hpp"

namespace looptap::stacks {

/// Its `function` is as short_function_name gives it.
struct Frame : SourcePlace {
  std::string library;  ///< its file's name
  /// Whether the program's author wrote it, and not LibTorch's, looptap's or the compiler's.
  bool is_programs = false;

  looptap_frame abi() const {
    return {sizeof(looptap_frame), is_programs ? 1U : 0U, function.c_str(), file.c_str(), line,
            library.c_str()};
  }
  /// "model.cpp:21", or "" without debug information.
  std::string source_line() const {
    return line > 0 ? file.substr(file.rfind('/') + 1) + ":" + std::to_string(line) : "";
  }
};

/// The function at an address, and then each that it was inlined into. It is never empty.
using Frames = std::vector<Frame>;

/// For places that were read from this library's file, which another process may have loaded.
Frames frames_of(std::vector<SourcePlace> places, const Library& library);
Frame frame_of(const ScriptFrame& script);

/// Looks up those addresses that are new. That can take a second, so call it neither on the
/// loop's thread nor in a signal handler.
LOOPTAP_API void name_addresses(std::span<const Address> addresses);
/// The same on a thread of its own, for which it waits. Reading debug information takes much stack
/// and heap, and so stays off the program's threads.
LOOPTAP_API void name_addresses_aside(std::span<const Address> addresses);
/// Null until the address has been named. The result lives for ever. Any thread.
LOOPTAP_API const Frames* frames_at(Address address);

/// "ns::Net::forward" for "at::Tensor ns::Net::forward<float>(at::Tensor const&) const".
LOOPTAP_API std::string short_function_name(std::string_view demangled);

}  // namespace looptap::stacks
