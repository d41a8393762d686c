// With zlib's CRC, a dump takes nearly twice as long. So long inputs are first folded into 64 bytes
// with the same remainder, by carry-less multiplication.
#include "support/debug/crc32.hpp"

#include <zlib.h>

#ifdef __x86_64__
#include <wmmintrin.h>
#endif

namespace looptap {
namespace {

std::uint32_t zlib_crc32(std::uint32_t crc, std::string_view bytes) {
  if (bytes.empty()) return crc;  // zlib resets the checksum if given a null pointer
  return crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

#ifdef __x86_64__
constexpr std::size_t fold_bytes = 64;

[[gnu::target("pclmul")]] std::uint32_t folded_crc32(std::uint32_t crc, std::string_view bytes) {
  // x^480 and x^544 modulo the polynomial, with their bits reflected.
  const __m128i powers = _mm_set_epi64x(0x1'C6E4'1596, 0x1'5444'2BD4);
  const auto lane = [&](std::size_t i) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes.data()) + i);
  };
  __m128i sums[] = {lane(0) ^ _mm_cvtsi32_si128(static_cast<int>(~crc)), lane(1), lane(2), lane(3)};
  for (bytes.remove_prefix(fold_bytes); bytes.size() >= fold_bytes;
       bytes.remove_prefix(fold_bytes)) {
#pragma GCC unroll 4
    for (std::size_t i = 0; i < 4; ++i) {
      sums[i] = _mm_clmulepi64_si128(sums[i], powers, 0x00) ^
                _mm_clmulepi64_si128(sums[i], powers, 0x11) ^ lane(i);
    }
  }
  return zlib_crc32(zlib_crc32(~0U, {reinterpret_cast<const char*>(sums), fold_bytes}), bytes);
}
#endif

}  // namespace

std::uint32_t add_to_crc32(std::uint32_t crc, std::string_view bytes) {
#ifdef __x86_64__
  if (bytes.size() >= 2 * fold_bytes && __builtin_cpu_supports("pclmul"))
    return folded_crc32(crc, bytes);
#endif
  return zlib_crc32(crc, bytes);
}

}  // namespace looptap
