#include "base/non_finite.hpp"

#include <algorithm>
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

constexpr Masks masks_for(const FloatFormat& format) {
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

[[gnu::hot, gnu::target("avx2")]] bool scan_avx2(const char* data, std::size_t bytes, Masks masks) {
  return scan<Words4>(data, bytes, masks);
}
[[gnu::hot, gnu::target("avx512f")]] bool scan_avx512(const char* data, std::size_t bytes,
                                                      Masks masks) {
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

/// Masks put infinities in every step's attention scores, so this has to be quick too.
template <class Bits>
looptap_non_finite count_each(const char* data, std::size_t count, const FloatFormat& format) {
  // A whole number of vectors, which the compiler then uses; and few enough to count in a Bits.
  constexpr std::size_t block = sizeof(Bits) == 1 ? 64 : 256;
  const auto infinity = static_cast<Bits>(format.first_non_finite);
  const auto negative_infinity = static_cast<Bits>(infinity | std::numeric_limits<Bits>::min());
  looptap_non_finite counts{};
  for (std::size_t done = 0; done < count; done += block) {
    std::array<Bits, block> values;  // NOLINT(*-member-init): it is filled next
    if (count - done < block) values = {};
    std::memcpy(values.data(), data + (done * sizeof(Bits)),
                std::min(block, count - done) * sizeof(Bits));
    Bits above = 0;
    Bits positive = 0;
    Bits negative = 0;
    for (const Bits bits : values) {
      above += (bits & std::numeric_limits<Bits>::max()) > infinity;
      positive += bits == infinity;
      negative += bits == negative_infinity;
    }
    counts.nan += above + (format.has_infinity ? 0 : positive + negative);
    counts.positive_infinity += format.has_infinity ? positive : 0;
    counts.negative_infinity += format.has_infinity ? negative : 0;
  }
  return counts;
}

}  // namespace

[[gnu::hot, gnu::flatten]] bool has_non_finite_floats(const float* values, std::size_t count) {
  constexpr Masks masks = masks_for(float32);
  return has_non_finite(reinterpret_cast<const char*>(values), count * sizeof(float), masks);
}

looptap_non_finite count_non_finite(const void* data, std::size_t count,
                                    const FloatFormat& format) {
  const auto* bytes = static_cast<const char*>(data);
  if (!has_non_finite(bytes, count * format.bytes, masks_for(format))) return {};
  switch (format.bytes) {
    case 1:
      return count_each<std::int8_t>(bytes, count, format);
    case 2:
      return count_each<std::int16_t>(bytes, count, format);
    case 4:
      return count_each<std::int32_t>(bytes, count, format);
    default:
      return count_each<std::int64_t>(bytes, count, format);
  }
}

}  // namespace looptap::base
