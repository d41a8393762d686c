#include "idx.hpp"

#include <zlib.h>

#include <array>
#include <memory>
#include <stdexcept>

IdxArray read_idx(std::filesystem::path file) {
  if (!std::filesystem::exists(file)) file += ".gz";
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> stream(gzopen(file.c_str(), "rb"), gzclose);
  if (!stream) throw std::runtime_error("cannot read " + file.string());
  const auto require = [&](bool condition) {
    if (!condition) throw std::runtime_error(file.string() + " is not a whole IDX file of bytes");
  };
  const auto read_word = [&] {
    std::array<std::uint8_t, 4> word{};
    require(gzfread(word.data(), word.size(), 1, stream.get()) == 1);
    return (std::int64_t{word[0]} << 24) | (word[1] << 16) | (word[2] << 8) | word[3];
  };

  constexpr std::int64_t unsigned_bytes = 0x08;
  constexpr std::int64_t max_bytes = std::int64_t{1} << 31;
  const std::int64_t magic = read_word();
  require(magic >> 8 == unsigned_bytes);
  IdxArray array;
  std::int64_t size = 1;
  for (int dimension = 0; dimension < (magic & 0xFF); ++dimension) {
    size *= array.shape.emplace_back(read_word());
    require(size < max_bytes);
  }
  array.bytes.resize(static_cast<std::size_t>(size));
  require(gzfread(array.bytes.data(), array.bytes.size(), 1, stream.get()) == 1);
  return array;
}
