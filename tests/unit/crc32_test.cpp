#include "support/debug/crc32.hpp"

#include <doctest/doctest.h>
#include <zlib.h>

#include <random>
#include <string>

TEST_CASE("the folded checksum equals zlib's at every length and alignment") {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::string bytes(700, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  for (std::size_t skipped = 0; skipped <= bytes.size(); ++skipped) {
    const std::string_view rest = std::string_view(bytes).substr(skipped);
    const auto before = static_cast<std::uint32_t>(random());
    REQUIRE(looptap::add_to_crc32(before, rest) ==
            crc32_z(before, reinterpret_cast<const Bytef*>(rest.data()), rest.size()));
  }
}
