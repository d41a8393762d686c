// Appends JSON by hand: a trace has millions of events, and a JSON library is 20 times slower.
#pragma once

#include <looptap/abi.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace looptap::formats {

/// In quotes. A byte that is not UTF-8 becomes U+FFFD.
void append_json_string(std::string& out, std::string_view text);
void append_json_int(std::string& out, std::int64_t value);
/// JSON has no NaN or infinity, so they become the strings "NaN", "Infinity" and "-Infinity".
void append_json_float(std::string& out, double value);
void append_json_value(std::string& out, const looptap_value& value);
/// Nanoseconds as microseconds, with exactly three decimals.
void append_microseconds(std::string& out, std::int64_t nanoseconds);

}  // namespace looptap::formats
