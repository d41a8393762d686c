// The part of looptap that needs LibTorch. It is built at first use, and kept in a cache.
#pragma once

#include <cstdint>

#include "cli/libtorch/libtorch.hpp"

namespace looptap::cli {

/// What `looptap run` loads into a program, or the program that `looptap inspect` hands over to.
enum class Binding : std::uint8_t { preload, inspect };

/// The path of the binding that was compiled along with looptap. Packages ship without one.
std::filesystem::path prebuilt(Binding binding);
std::filesystem::path cache_folder();

/// The binding that suits this LibTorch, if it was shipped or is in the cache.
std::optional<std::filesystem::path> find_binding(const LibTorch& libtorch, Binding binding);
/// Builds the binding if need be. Throws a ConfigError with the cause and the fix.
std::filesystem::path require_binding(const LibTorch& libtorch, Binding binding);

}  // namespace looptap::cli
