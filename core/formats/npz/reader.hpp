// Reads the arrays of an .npz a piece at a time. Failures throw std::runtime_error, with the path.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

struct zip;
struct zip_file;

namespace looptap::formats {

class NpyStream {
 public:
  const std::vector<std::int64_t>& shape() const { return shape_; }
  /// A complex element counts as two.
  std::uint64_t values() const { return values_; }
  std::uint64_t position() const { return position_; }

  void read(std::span<double> out);
  void skip(std::uint64_t values);
  /// All that is left, as it is stored.
  std::string rest();

 private:
  friend class NpzReader;
  NpyStream(zip_file* file, std::uint64_t size, std::string where);
  void parse_header(const std::string& header, std::uint64_t data_bytes);
  const std::string& read_bytes(std::size_t count);
  [[noreturn]] void fail(const std::string& problem) const;

  std::unique_ptr<zip_file, int (*)(zip_file*)> file_;
  std::string where_;
  std::string buffer_;
  std::vector<std::int64_t> shape_;
  double (*convert_)(const char*) = nullptr;
  std::size_t value_bytes_ = 0;
  std::uint64_t values_ = 0;
  std::uint64_t position_ = 0;
};

class NpzReader {
 public:
  explicit NpzReader(const std::filesystem::path& file);

  const std::filesystem::path& path() const { return path_; }
  /// In the order that they were written.
  std::vector<std::string> keys() const;
  /// The reader must outlive it.
  NpyStream open(const std::string& key) const;

 private:
  std::filesystem::path path_;
  std::unique_ptr<zip, void (*)(zip*)> archive_;
};

}  // namespace looptap::formats
