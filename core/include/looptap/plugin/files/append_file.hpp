// A file that grows by whole records, and can be read meanwhile.
#pragma once

#include <filesystem>
#include <string_view>

namespace looptap::formats {

/// For one thread at a time. Failures throw std::system_error, with the path.
class AppendFile {
 public:
  /// Touches nothing until the first append. In a file of `lines`, that drops a last line which a
  /// crash cut short.
  AppendFile(std::filesystem::path path, bool lines) : path_(std::move(path)), lines_(lines) {}
  AppendFile(const AppendFile&) = delete;
  AppendFile& operator=(const AppendFile&) = delete;
  ~AppendFile();

  /// All of it, or none.
  void append(std::string_view records);
  const std::filesystem::path& path() const { return path_; }

 private:
  void open();

  std::filesystem::path path_;
  bool lines_;
  int descriptor_ = -1;
};

}  // namespace looptap::formats
