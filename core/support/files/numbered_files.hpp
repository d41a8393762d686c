#pragma once

#include <charconv>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string_view>

namespace looptap {

/// The files of a folder whose names are `prefix`, a number and `suffix`, by that number.
inline std::map<std::int64_t, std::filesystem::path> numbered_files(
    const std::filesystem::path& folder, std::string_view prefix, std::string_view suffix) {
  std::map<std::int64_t, std::filesystem::path> files;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(folder, missing)) {
    const std::string name = entry.path().filename();
    if (name.rfind(prefix, 0) != 0) continue;
    std::int64_t number = 0;
    const auto [rest, error] =
        std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number);
    if (error == std::errc() && number >= 0 && rest == suffix) files[number] = entry.path();
  }
  return files;
}

}  // namespace looptap
