// The part of looptap that needs LibTorch. It is built at first use, and kept in a cache.
#pragma once

#include <cstdint>

#include "cli/libtorch/libtorch.hpp"

namespace looptap::cli {

/// What `looptap run` loads into a program, or the program that `looptap inspect` hands over to.
enum class Binding : std::uint8_t { preload, inspect };

/// Where a looptap that was built with a LibTorch has it. A package has none.
std::filesystem::path prebuilt(Binding binding);
std::filesystem::path cache_folder();

/// One that suits this LibTorch and needs no building, if there is any.
std::optional<std::filesystem::path> find_binding(const LibTorch& libtorch, Binding binding);
/// Builds it if need be. Throws a ConfigError with the cause and the fix.
std::filesystem::path require_binding(const LibTorch& libtorch, Binding binding);

}  // namespace looptap::cli
