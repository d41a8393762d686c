// Small helpers for text that users wrote.
#pragma once

#include <looptap/plugin/text.hpp>  // IWYU pragma: export
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/text/ascii.hpp"

namespace looptap {

std::string_view trim(std::string_view text);
std::string lower(std::string_view text);
/// Whether it is letters, digits and underscores, and not empty.
bool is_identifier(std::string_view name);
/// Percent-encodes all but letters, digits, "-._~" and the characters in `keep`.
std::string url_encoded(std::string_view text, std::string_view keep = {});

/// The candidate that `word` is most likely a typo of, if any is close.
std::optional<std::string> nearest(std::string_view word,
                                   const std::vector<std::string>& candidates);
/// "did you mean 'x'?", or else the list of candidates.
std::string suggest(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace looptap
