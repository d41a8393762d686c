#include "support/debug/npz_writer.hpp"

#include <initializer_list>

#include "support/debug/crc32.hpp"
#include "support/files/little_endian.hpp"

namespace looptap {
namespace {

// Every member is ZIP64, as in NumPy's own files, so there is no size at which the layout changes.
constexpr std::uint64_t zip64_version = 45;
constexpr std::uint64_t see_zip64 = 0xFFFF'FFFF;

struct Field {
  std::uint64_t value;
  int bytes;
};

std::string pack(std::initializer_list<Field> fields) {
  std::string out;
  for (const Field& field : fields) append_little_endian(out, field.value, field.bytes);
  return out;
}

std::string npy_header(std::string_view dtype, std::span<const std::int64_t> shape) {
  std::string text = "{'descr': '" + std::string(dtype) + "', 'fortran_order': False, 'shape': (";
  for (const std::int64_t length : shape) text += std::to_string(length) + ",";
  text += "), }";
  constexpr std::size_t preamble = 10;
  text.append(63 - ((preamble + text.size()) % 64), ' ').append("\n");
  return "\x93NUMPY\x01" + pack({{0, 1}, {text.size(), 2}}) + text;
}

}  // namespace

void NpzWriter::add(const std::string& key, std::string_view dtype,
                    std::span<const std::int64_t> shape, std::span<const std::string_view> pieces) {
  const std::string name = key + ".npy";
  const std::string header = npy_header(dtype, shape);
  std::uint32_t crc = add_to_crc32(0, header);
  std::uint64_t size = header.size();
  for (const std::string_view piece : pieces) {
    crc = add_to_crc32(crc, piece);
    size += piece.size();
  }

  constexpr std::uint64_t utf8_names = 0x800;
  constexpr std::uint64_t first_date = 0x21;
  const std::string common = pack({{zip64_version, 2},
                                   {utf8_names, 2},
                                   {0, 4},
                                   {first_date, 2},
                                   {crc, 4},
                                   {see_zip64, 4},
                                   {see_zip64, 4},
                                   {name.size(), 2}});
  directory_ += pack({{0x02014B50, 4}, {zip64_version, 2}}) + common +
                pack({{28, 2}, {0, 6}, {0, 4}, {see_zip64, 4}}) + name +
                pack({{1, 2}, {24, 2}, {size, 8}, {size, 8}, {file_.size(), 8}});
  ++members_;
  file_.write(pack({{0x04034B50, 4}}) + common + pack({{20, 2}}) + name +
              pack({{1, 2}, {16, 2}, {size, 8}, {size, 8}}) + header);
  for (const std::string_view piece : pieces) file_.write(piece);
}

void NpzWriter::finish() {
  const std::uint64_t start = file_.size();
  const std::uint64_t size = directory_.size();
  file_.write(directory_ +
              pack({{0x06064B50, 4},
                    {44, 8},
                    {zip64_version, 2},
                    {zip64_version, 2},
                    {0, 8},
                    {members_, 8},
                    {members_, 8},
                    {size, 8},
                    {start, 8}}) +
              pack({{0x07064B50, 4}, {0, 4}, {start + size, 8}, {1, 4}}) +
              pack({{0x06054B50, 4},
                    {0, 4},
                    {0xFFFF, 2},
                    {0xFFFF, 2},
                    {see_zip64, 4},
                    {see_zip64, 4},
                    {0, 2}}));
}

}  // namespace looptap
