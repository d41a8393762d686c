// Numbers and switches as people write them. yaml-cpp's own conversions read 0010 as 8.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace looptap::config {

/// Decimal only. Takes 0010, 1_000 and 1e3; nothing that would be rounded or wrapped.
std::optional<std::int64_t> parse_int(std::string_view text);
/// The same, over the range of a seed.
std::optional<std::uint64_t> parse_unsigned(std::string_view text);
/// Finite numbers only.
std::optional<double> parse_float(std::string_view text);
/// true, yes, on, 1 and their opposites, in any case.
std::optional<bool> parse_bool(std::string_view text);
/// A number with an optional unit: B, KiB, MiB, GiB or TiB. KB, MB and so on mean the same.
std::optional<std::int64_t> parse_bytes(std::string_view text);

}  // namespace looptap::config
