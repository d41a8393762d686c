// The executable and the shared libraries of this process, as a list that needs no lock to read.
#pragma once

#include <looptap/run/error.hpp>
#include <string>

#include "stacks/call_frame_info.hpp"

namespace looptap::stacks {

/// Tells a file from a later build of it.
struct FileStamp {
  std::uint64_t size = 0;
  std::int64_t modified_ns = 0;

  /// Both are 0 unless it is a regular file.
  static FileStamp of(const char* path);
  bool operator==(const FileStamp&) const = default;
};

/// It stays valid after the library has been unloaded.
struct Library {
  std::string path;
  Address begin = 0;  ///< of its code
  Address end = 0;
  Address load_bias = 0;  ///< the difference from the addresses in its file
  Address frame_header = 0;
  /// False for LibTorch, looptap, and the libraries of the system and of linear algebra.
  bool is_programs = false;
  bool is_executable = false;
  FileStamp stamp{};  ///< as it was when it was first seen
};

/// Takes note of libraries that have been loaded or unloaded. Not for a signal handler.
LOOPTAP_API void refresh_libraries();
/// As of the last refresh; null if the address is in none. Safe in a signal handler.
LOOPTAP_API const Library* library_of(Address address) noexcept;

}  // namespace looptap::stacks
