// Compiles the installed sources of core/torch against one LibTorch.
#pragma once

#include "cli/libtorch/binding.hpp"
#include "cli/libtorch/compiler.hpp"

namespace looptap::cli {

std::filesystem::path source_folder();
std::filesystem::path core_library();

/// `file` appears only once it is whole. No other process may be building it.
void build_binding(const LibTorch& libtorch, const Compiler& compiler, Binding binding,
                   const std::filesystem::path& file);

}  // namespace looptap::cli
