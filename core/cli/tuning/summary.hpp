// The result of `looptap tune`: as text, as JSON, and as a config.
#pragma once

#include "cli/shared.hpp"
#include "cli/tuning/search.hpp"

namespace looptap::cli::tuning {

/// Begins each config that tune writes, so that it replaces no other file.
inline constexpr std::string_view config_heading = "# Written by `looptap tune`.";

std::string in_words(const Survey& survey, const Result& result);
Json as_json(const Survey& survey, const Result& result);
/// `inherits` is the path of the user's config from the new one's folder, or empty.
std::string as_config(const Result& result, const std::string& inherits);

}  // namespace looptap::cli::tuning
