// What the dynamic loader would read of a program or a library.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace looptap::cli {

struct ElfFile {
  std::vector<std::string> needed;
  std::string rpath;
  std::optional<std::string> runpath;
  std::string build_id;  // in hexadecimal; empty if it has none
};

/// Empty unless it is a 64-bit ELF file.
std::optional<ElfFile> read_elf(const std::filesystem::path& file);
/// Whether the name of any symbol that it exports or imports has this part.
bool has_dynamic_symbol(const std::filesystem::path& file, std::string_view part);

}  // namespace looptap::cli
