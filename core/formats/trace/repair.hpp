// Makes valid JSON of the events that other tools write carelessly.
#pragma once

#include <string>
#include <string_view>

namespace looptap::formats {

/// Whether the text is one value of strict JSON, in UTF-8.
bool is_json(std::string_view text);

/// Escapes control characters and stray backslashes, puts U+FFFD for bytes that are not UTF-8 and
/// for lone surrogates, and quotes NaN and Infinity. Other faults stay.
std::string repair_json(std::string_view json);

}  // namespace looptap::formats
