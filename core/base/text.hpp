// Small helpers for text that users wrote.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace looptap::formats {

std::string_view trim(std::string_view text);
std::string lower(std::string_view text);

/// The length of the valid UTF-8 sequence that `text` starts with, or 0.
std::size_t utf8_sequence_length(std::string_view text);
bool is_utf8(std::string_view text);

/// Safe for one line of a terminal: control characters and stray bytes become `\xNN`.
std::string printable(std::string_view text);

/// The candidate that `word` is most likely a slip for, if any is close.
std::optional<std::string> nearest(std::string_view word,
                                   const std::vector<std::string>& candidates);
/// "did you mean 'x'?", or else the list of candidates.
std::string suggest(std::string_view word, const std::vector<std::string>& candidates);

/// "1.25 ms"
std::string show_time(double ns);

}  // namespace looptap::formats
