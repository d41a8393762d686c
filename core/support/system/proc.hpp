// Reads the numbers in Linux's /proc and /sys. A file that is missing reads as empty.
#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <sstream>

namespace looptap {

std::string contents_of(const std::filesystem::path& file);
/// A stream in the classic locale, which the kernel writes in, whatever the program's locale is.
std::istringstream fields_of(const std::string& text);

template <std::size_t count>
bool read_numbers(std::istream& in, std::array<std::int64_t, count>& numbers) {
  for (std::int64_t& number : numbers) in >> number;
  return !in.fail();
}

/// The number after `key` on the first line that starts with `key`.
std::optional<double> find_field(const std::string& text, std::string_view key);
std::optional<double> read_field(const std::filesystem::path& file, std::string_view key = "");

}  // namespace looptap
