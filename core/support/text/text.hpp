// Small helpers for text that users wrote.
#pragma once

#include <looptap/plugin/text.hpp>  // IWYU pragma: export
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace looptap {

std::string_view trim(std::string_view text);
std::string lower(std::string_view text);
/// In ASCII, whatever the program's locale is.
inline bool is_letter_or_digit(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}
/// Whether it is letters, digits and underscores, and not empty.
bool is_identifier(std::string_view name);

/// The candidate that `word` is most likely a typo of, if any is close.
std::optional<std::string> nearest(std::string_view word,
                                   const std::vector<std::string>& candidates);
/// "did you mean 'x'?", or else the list of candidates.
std::string suggest(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace looptap
