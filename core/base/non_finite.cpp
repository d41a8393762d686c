#include "base/non_finite.hpp"

#include <array>
#include <cstring>
#include <limits>

namespace looptap::base {
namespace {

// Adding (sign bit - first_non_finite) to a magnitude carries into the sign bit exactly when the
// value is not finite, and never into the next element. So one kernel on 64-bit words serves
// elements of every width.
struct Masks {
  std::uint64_t magnitudes;
  std::uint64_t carries;
};

Masks masks_for(const FloatFormat& format) {
  const std::uint64_t sign = std::uint64_t{1} << ((8 * format.bytes) - 1);
  const std::uint64_t ones = ~std::uint64_t{0} / ((2 * sign) - 1);  // a 1 in each element
  return {(sign - 1) * ones, (sign - format.first_non_finite) * ones};
}

template <class Vector>
[[gnu::always_inline]] inline bool scan(const char* data, std::size_t bytes, Masks masks) {
  constexpr std::size_t block = 4 * sizeof(Vector);
  Vector seen{};
  const auto add_block = [&](const char* at) __attribute__((always_inline)) {
    Vector a;
    Vector b;
    Vector c;
    Vector d;
    std::memcpy(&a, at, sizeof(Vector));
    std::memcpy(&b, at + sizeof(Vector), sizeof(Vector));
    std::memcpy(&c, at + (2 * sizeof(Vector)), sizeof(Vector));
    std::memcpy(&d, at + (3 * sizeof(Vector)), sizeof(Vector));
    const auto [m, carry] = masks;
    seen |= (((a & m) + carry) | ((b & m) + carry)) | (((c & m) + carry) | ((d & m) + carry));
  };
  // It scans backwards, since what was written last is still in the cache, and the next reader
  // starts at the front.
  for (; bytes >= block; bytes -= block) add_block(data + bytes - block);
  if (bytes > 0) {
    std::array<char, block> rest{};
    std::memcpy(rest.data(), data, bytes);
    add_block(rest.data());
  }
  std::uint64_t all = 0;
  for (std::size_t lane = 0; lane < sizeof(Vector) / 8; ++lane) all |= seen[lane];
  return (all & ~masks.magnitudes) != 0;
}

using Words2 [[gnu::vector_size(16)]] = std::uint64_t;

#ifdef __x86_64__
using Words4 [[gnu::vector_size(32)]] = std::uint64_t;
using Words8 [[gnu::vector_size(64)]] = std::uint64_t;

[[gnu::target("avx2")]] bool scan_avx2(const char* data, std::size_t bytes, Masks masks) {
  return scan<Words4>(data, bytes, masks);
}
[[gnu::target("avx512f")]] bool scan_avx512(const char* data, std::size_t bytes, Masks masks) {
  return scan<Words8>(data, bytes, masks);
}
#endif

bool has_non_finite(const char* data, std::size_t bytes, Masks masks) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return scan_avx512(data, bytes, masks);
  if (__builtin_cpu_supports("avx2")) return scan_avx2(data, bytes, masks);
#endif
  return scan<Words2>(data, bytes, masks);
}

template <class Bits>
looptap_non_finite count_each(const char* data, std::size_t count, const FloatFormat& format) {
  looptap_non_finite counts{};
  for (std::size_t i = 0; i < count; ++i) {
    Bits bits = 0;
    std::memcpy(&bits, data + (i * sizeof(Bits)), sizeof(Bits));
    const std::uint64_t magnitude = bits & (std::numeric_limits<Bits>::max() >> 1);
    const bool is_infinite = format.has_infinity && magnitude == format.first_non_finite;
    counts.nan += !is_infinite && magnitude >= format.first_non_finite;
    counts.positive_infinity += is_infinite && magnitude == bits;
    counts.negative_infinity += is_infinite && magnitude != bits;
  }
  return counts;
}

}  // namespace

looptap_non_finite count_non_finite(const void* data, std::size_t count,
                                    const FloatFormat& format) {
  const auto* bytes = static_cast<const char*>(data);
  if (!has_non_finite(bytes, count * format.bytes, masks_for(format))) return {};
  switch (format.bytes) {
    case 1:
      return count_each<std::uint8_t>(bytes, count, format);
    case 2:
      return count_each<std::uint16_t>(bytes, count, format);
    case 4:
      return count_each<std::uint32_t>(bytes, count, format);
    default:
      return count_each<std::uint64_t>(bytes, count, format);
  }
}

}  // namespace looptap::base
