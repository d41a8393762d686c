// The layout is that of PKWARE's APPNOTE.TXT, section 4.3. libzip would do this, but the library
// that programs link does not depend on it.
#include "formats/zip/checksums.hpp"

#include <zlib.h>

#include <fstream>
#include <system_error>

namespace looptap::formats {
namespace {

struct Damage : std::runtime_error {
  using std::runtime_error::runtime_error;
};

constexpr std::uint64_t is_in_zip64_field = 0xFFFFFFFF;

std::uint64_t field(std::string_view bytes, std::size_t at, std::size_t size) {
  if (at + size > bytes.size()) throw Damage("its list of records is cut short");
  std::uint64_t value = 0;
  while (size-- > 0) value = (value << 8) | static_cast<unsigned char>(bytes[at + size]);
  return value;
}

class ZipFile {
 public:
  explicit ZipFile(const std::filesystem::path& path)
      : path_(path), stream_(path, std::ios::binary), size_(std::filesystem::file_size(path)) {}

  void check() {
    const std::string directory = read_directory();
    for (std::string_view rest = directory; !rest.empty();) {
      const std::size_t name_size = field(rest, 28, 2);
      const std::size_t extra_size = field(rest, 30, 2);
      const std::size_t size = 46 + name_size + extra_size + field(rest, 32, 2);
      if (!rest.starts_with("PK\1\2") || size > rest.size())
        throw Damage("its list of records is damaged");
      check_record(rest, rest.substr(46, name_size), rest.substr(46 + name_size, extra_size));
      rest.remove_prefix(size);
    }
  }

 private:
  std::string read(std::uint64_t at, std::uint64_t count) {
    if (at > size_ || count > size_ - at) throw Damage("it is cut short");
    std::string bytes(count, '\0');
    if (!stream_.seekg(static_cast<std::streamoff>(at)).read(bytes.data(), std::ssize(bytes)))
      throw std::system_error(errno, std::generic_category(), "cannot read " + path_.string());
    return bytes;
  }

  std::string read_directory() {
    const std::uint64_t tail_size = std::min<std::uint64_t>(size_, 0x10100);  // allows a comment
    const std::string tail = read(size_ - tail_size, tail_size);
    const std::size_t end = tail.rfind("PK\5\6");
    if (end == tail.npos || end + 22 > tail.size()) throw Damage("it is cut short");
    if (end < 20 || tail.compare(end - 20, 4, "PK\6\7") != 0)
      return read(field(tail, end + 16, 4), field(tail, end + 12, 4));
    const std::string end64 = read(field(tail, end - 12, 8), 56);
    return read(field(end64, 48, 8), field(end64, 40, 8));
  }

  void check_record(std::string_view entry, std::string_view name, std::string_view extra) {
    while (!extra.empty() && field(extra, 0, 2) != 1)  // to the zip64 field, if there is one
      extra.remove_prefix(std::min<std::size_t>(4 + field(extra, 2, 2), extra.size()));
    std::size_t next_wide = 4;
    const auto number = [&](std::size_t at) {
      const std::uint64_t narrow = field(entry, at, 4);
      return narrow != is_in_zip64_field ? narrow : field(extra, (next_wide += 8) - 8, 8);
    };
    const std::uint64_t size = number(24);
    const std::uint64_t packed_size = number(20);
    const std::uint64_t start = number(42);

    const std::string header = read(start, 30 + name.size());
    const bool is_stored = field(entry, 10, 2) == 0;
    // The flags, the method and the name are in both places.
    if (!header.starts_with("PK\3\4") || field(header, 6, 4) != field(entry, 8, 4) ||
        !header.ends_with(name) || (is_stored && size != packed_size))
      throw Damage("its list of records is damaged");
    const std::uint64_t expected = field(entry, 16, 4);
    if (is_stored && expected != 0 &&
        crc_of(start + 30 + field(header, 26, 2) + field(header, 28, 2), size) != expected)
      throw Damage("its record " + std::string(name.substr(name.find('/') + 1)) + " fails its CRC");
  }

  std::uint64_t crc_of(std::uint64_t start, std::uint64_t size) {
    constexpr std::uint64_t block_size = 1 << 20;
    // Records that overlap could make a small file take for ever.
    checked_bytes_ += std::min(size, size_);
    if (checked_bytes_ > size_) throw Damage("it is cut short");
    uLong crc = 0;
    for (std::uint64_t done = 0; done < size; done += block_size) {
      const std::string block = read(start + done, std::min(block_size, size - done));
      crc = crc32_z(crc, reinterpret_cast<const Bytef*>(block.data()), block.size());
    }
    return crc;
  }

  std::filesystem::path path_;
  std::ifstream stream_;
  std::uint64_t size_;
  std::uint64_t checked_bytes_ = 0;
};

}  // namespace

std::string find_zip_damage(const std::filesystem::path& file) {
  try {
    ZipFile(file).check();
    return "";
  } catch (const Damage& damage) {
    return damage.what();
  }
}

}  // namespace looptap::formats
