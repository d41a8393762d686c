// The LibTorch that a program uses: an unpacked zip, a wheel, or a package of conda's or Debian's.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace looptap::cli {

struct LibTorch {
  std::filesystem::path library;  // libtorch_cpu.so
  std::string build;              // tells it from any other build
  std::filesystem::path headers;  // empty if they were not found
  std::string version;            // from the headers
};

struct ProgramLinks {
  bool has_looptap = false;
  std::optional<LibTorch> libtorch;
};

// Each throws a ConfigError with the cause and the fix.
/// It throws if LibTorch is linked statically, or is needed and will not be found.
ProgramLinks links_of(const std::filesystem::path& program);
LibTorch libtorch_in(const std::filesystem::path& folder);
/// It throws unless looptap can be compiled against it.
void require_supported(const LibTorch& libtorch);

}  // namespace looptap::cli
