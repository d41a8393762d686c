#include "formats/npz/reader.hpp"

#include <fmt/format.h>
#include <zip.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <map>
#include <utility>

#include "support/text/text.hpp"

namespace looptap::formats {
namespace {

template <class T>
double stored_as(const char* bytes) {
  T value{};
  std::memcpy(&value, bytes, sizeof(T));
  return static_cast<double>(value);
}

double stored_as_half(const char* bytes) {
  const auto bits = static_cast<int>(stored_as<std::uint16_t>(bytes));
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  double magnitude = std::ldexp(exponent == 0 ? 2 * fraction : 1024 + fraction, exponent - 25);
  if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
  return bits >= 0x8000 ? -magnitude : magnitude;
}

struct NpyType {
  double (*convert)(const char*);
  std::size_t bytes;
  std::uint64_t parts = 1;
};

const NpyType* find_type(std::string_view name) {
  static const std::map<std::string_view, NpyType> types{
      {"<f2", {stored_as_half, 2}},          {"<f4", {stored_as<float>, 4}},
      {"<f8", {stored_as<double>, 8}},       {"<c8", {stored_as<float>, 4, 2}},
      {"<c16", {stored_as<double>, 8, 2}},   {"|b1", {stored_as<std::uint8_t>, 1}},
      {"|i1", {stored_as<std::int8_t>, 1}},  {"|u1", {stored_as<std::uint8_t>, 1}},
      {"<i2", {stored_as<std::int16_t>, 2}}, {"<u2", {stored_as<std::uint16_t>, 2}},
      {"<i4", {stored_as<std::int32_t>, 4}}, {"<u4", {stored_as<std::uint32_t>, 4}},
      {"<i8", {stored_as<std::int64_t>, 8}}, {"<u8", {stored_as<std::uint64_t>, 8}}};
  const auto found = types.find(name);
  return found != types.end() ? &found->second : nullptr;
}

/// What stands between `start` and the next `end`, or "?".
std::string_view between(std::string_view text, std::string_view start, char end) {
  const std::size_t at = text.find(start);
  if (at == text.npos) return "?";
  text.remove_prefix(at + start.size());
  return text.substr(0, text.find(end));
}

}  // namespace

NpyStream::NpyStream(zip_file* file, std::uint64_t size, std::string where)
    : file_(file, zip_fclose), where_(std::move(where)) {
  constexpr std::size_t longest_header = 1 << 16;
  const std::string start = read_bytes(8);
  if (!start.starts_with("\x93NUMPY")) fail("it is no .npy array");
  const std::size_t width = start[6] == 1 ? 2 : 4;
  const char* length_bytes = read_bytes(width).data();
  const auto length = static_cast<std::size_t>(width == 2 ? stored_as<std::uint16_t>(length_bytes)
                                                          : stored_as<std::uint32_t>(length_bytes));
  if (length > longest_header || 8 + width + length > size) fail("its header is too long");
  parse_header(read_bytes(length), size - 8 - width - length);
}

void NpyStream::parse_header(const std::string& header, std::uint64_t data_bytes) {
  const std::string_view name = between(header, "'descr': '", '\'');
  const NpyType* type = find_type(name);
  if (type == nullptr) fail(fmt::format("its type, {}, is no plain number", printable(name)));
  if (between(header, "'fortran_order': ", ',') != "False") {
    fail("it is in Fortran order; save numpy.ascontiguousarray of it");
  }
  convert_ = type->convert;
  value_bytes_ = type->bytes;
  values_ = type->parts;
  for (std::string_view rest = between(header, "'shape': (", ')'); !trim(rest).empty();) {
    const std::string_view item = trim(rest.substr(0, rest.find(',')));
    rest.remove_prefix(std::min(rest.size() - 1, rest.find(',')) + 1);
    std::int64_t length = -1;
    std::from_chars(item.data(), item.data() + item.size(), length);
    if (length < 0 || __builtin_mul_overflow(values_, length, &values_))
      fail("its shape is not valid");
    shape_.push_back(length);
  }
  if (values_ != data_bytes / value_bytes_) fail("its size does not fit its shape");
}

const std::string& NpyStream::read_bytes(std::size_t count) {
  buffer_.resize(count);
  const zip_int64_t got = zip_fread(file_.get(), buffer_.data(), count);
  if (got < 0) fail(zip_file_strerror(file_.get()));
  if (static_cast<std::size_t>(got) != count) fail("it is cut short");
  return buffer_;
}

void NpyStream::read(std::span<double> out) {
  const char* bytes = read_bytes(out.size() * value_bytes_).data();
  for (std::size_t i = 0; i < out.size(); ++i) out[i] = convert_(bytes + (i * value_bytes_));
  position_ += out.size();
  // libzip checks the CRC when it meets the end.
  if (char more = 0; position_ == values_ && zip_fread(file_.get(), &more, 1) < 0) {
    fail(zip_file_strerror(file_.get()));
  }
}

void NpyStream::skip(std::uint64_t values) {
  constexpr std::uint64_t block = 1 << 16;
  position_ += values;
  for (; values > 0; values -= std::min(values, block))
    read_bytes(std::min(values, block) * value_bytes_);
}

std::string NpyStream::rest() {
  const std::uint64_t left = values_ - std::exchange(position_, values_);
  return read_bytes(left * value_bytes_);
}

void NpyStream::fail(const std::string& problem) const {
  throw std::runtime_error(where_ + ": " + problem);
}

NpzReader::NpzReader(const std::filesystem::path& file)
    : path_(file), archive_(nullptr, zip_discard) {
  int code = 0;
  archive_.reset(zip_open(file.c_str(), ZIP_RDONLY, &code));
  if (!archive_) {
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    const std::string reason = zip_error_strerror(&error);
    zip_error_fini(&error);
    throw std::runtime_error(file.string() + ": not a readable .npz: " + reason);
  }
  // Rejects a ZIP bomb: members that overlap, or that claim more than deflate can pack.
  constexpr double best_deflate = 1100;
  double unpacked = 0;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive_.get(), 0); ++i) {
    if (zip_stat_t stat; zip_stat_index(archive_.get(), i, 0, &stat) == 0) {
      unpacked += static_cast<double>(stat.size);
    }
  }
  if (unpacked > best_deflate * static_cast<double>(std::filesystem::file_size(file))) {
    throw std::runtime_error(file.string() +
                             ": it claims to hold more than a file of its size can");
  }
}

std::vector<std::string> NpzReader::keys() const {
  std::vector<std::string> keys;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive_.get(), 0); ++i) {
    const char* name = zip_get_name(archive_.get(), i, 0);
    const std::string_view member = name != nullptr ? name : "";
    if (member.ends_with(".npy")) keys.emplace_back(member.substr(0, member.size() - 4));
  }
  return keys;
}

NpyStream NpzReader::open(const std::string& key) const {
  const std::string member = key + ".npy";
  std::string where = fmt::format("{}: array '{}'", path_.string(), printable(key));
  zip_stat_t stat;
  zip_file* file = zip_stat(archive_.get(), member.c_str(), 0, &stat) == 0
                       ? zip_fopen(archive_.get(), member.c_str(), 0)
                       : nullptr;
  if (file == nullptr) throw std::runtime_error(where + ": " + zip_strerror(archive_.get()));
  return {file, stat.size, std::move(where)};
}

}  // namespace looptap::formats
