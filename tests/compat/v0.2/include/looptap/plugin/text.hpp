// Text for messages, in the forms that looptap itself prints. None of it depends on the locale.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <string>
#include <string_view>

namespace looptap {

namespace detail {

/// The length of the valid UTF-8 sequence that `text` starts with, or 0.
inline std::size_t utf8_sequence_length(std::string_view text) {
  const auto byte = [&](std::size_t i) { return static_cast<unsigned char>(text[i]); };
  if (text.empty()) return 0;
  if (byte(0) < 0x80) return 1;
  if (byte(0) < 0xC2 || byte(0) > 0xF4) return 0;
  const std::size_t length = 2U + (byte(0) >= 0xE0 ? 1 : 0) + (byte(0) >= 0xF0 ? 1 : 0);
  if (text.size() < length) return 0;
  for (std::size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xC0) != 0x80) return 0;
  }
  const bool overlong = (byte(0) == 0xE0 && byte(1) < 0xA0) || (byte(0) == 0xF0 && byte(1) < 0x90);
  const bool surrogate = byte(0) == 0xED && byte(1) >= 0xA0;
  const bool past_unicode = byte(0) == 0xF4 && byte(1) >= 0x90;
  return overlong || surrogate || past_unicode ? 0 : length;
}

}  // namespace detail

inline bool is_utf8(std::string_view text) {
  while (const std::size_t length = detail::utf8_sequence_length(text)) text.remove_prefix(length);
  return text.empty();
}

/// Makes text safe for one line of a terminal: control characters and bytes that are not UTF-8
/// become `\xNN`.
inline std::string printable(std::string_view text) {
  constexpr std::string_view hex = "0123456789ABCDEF";
  std::string result;
  while (!text.empty()) {
    const auto first = static_cast<unsigned char>(text.front());
    const std::size_t length =
        first < 0x20 || first == 0x7F ? 0 : detail::utf8_sequence_length(text);
    if (length == 0) result += {'\\', 'x', hex[first >> 4], hex[first & 15]};
    result += text.substr(0, length);
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return result;
}

/// Nanoseconds as "1.25 ms".
inline std::string show_time(double ns) {
  const auto in_unit = [ns](double unit, const char* name) {
    std::array<char, 320> text{};  // the largest double has 309 digits
    char* const end = std::to_chars(text.data(), text.data() + text.size(), ns / unit,
                                    std::chars_format::fixed, 2)
                          .ptr;
    return std::string(text.data(), end) + name;
  };
  if (ns >= 1e9) return in_unit(1e9, " s");
  return ns >= 1e6 ? in_unit(1e6, " ms") : in_unit(1e3, " us");
}

/// "1.5 GiB"
inline std::string show_bytes(double bytes) {
  constexpr std::array<const char*, 5> units{"B", "KiB", "MiB", "GiB", "TiB"};
  std::size_t unit = 0;
  for (; bytes >= 1000 && unit + 1 < units.size(); ++unit) bytes /= 1024;
  const auto tenths = (static_cast<long long>(bytes * 20) + 1) / 2;
  const bool is_whole = unit == 0 || tenths >= 1000;
  return (is_whole ? std::to_string((tenths + 5) / 10)
                   : std::to_string(tenths / 10) + "." + std::to_string(tenths % 10)) +
         " " + units.at(unit);
}

}  // namespace looptap
