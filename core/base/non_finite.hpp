// Finds NaNs and infinities in memory, in one vectorised pass where there are none.
#pragma once

#include <looptap/abi.h>

#include <cstddef>
#include <cstdint>
#include <looptap/run/error.hpp>

namespace looptap::base {

/// Describes a floating-point type by the bit patterns of its magnitudes, read as integers.
struct FloatFormat {
  std::size_t bytes;
  std::uint64_t first_non_finite;  // all higher magnitudes are NaNs
  bool has_infinity;               // if so, first_non_finite is the infinity
};

inline constexpr FloatFormat float64{8, 0x7FF0'0000'0000'0000, true};
inline constexpr FloatFormat float32{4, 0x7F80'0000, true};
inline constexpr FloatFormat float16{2, 0x7C00, true};
inline constexpr FloatFormat bfloat16{2, 0x7F80, true};
inline constexpr FloatFormat float8_e5m2{1, 0x7C, true};
inline constexpr FloatFormat float8_e4m3fn{1, 0x7F, false};

LOOPTAP_API looptap_non_finite count_non_finite(const void* data, std::size_t count,
                                                const FloatFormat& format);

LOOPTAP_API bool has_non_finite_floats(const float* values, std::size_t count);

}  // namespace looptap::base
