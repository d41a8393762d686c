#pragma once

#include <cstdint>
#include <string_view>

namespace looptap {

/// ZIP's checksum, of the bytes that gave `crc` followed by these. Start from 0.
std::uint32_t add_to_crc32(std::uint32_t crc, std::string_view bytes);

}  // namespace looptap
