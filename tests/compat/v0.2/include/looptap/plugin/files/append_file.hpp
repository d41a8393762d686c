// A file that grows by whole records, and can be read while it grows.
#pragma once

#include <sys/stat.h>

#include <looptap/plugin/files/atomic_file.hpp>
#include <tuple>
#include <utility>

namespace looptap {

/// For one thread at a time. Failures throw std::system_error, with the path.
class AppendFile {
 public:
  enum class Content : std::uint8_t {
    lines,  ///< opening it drops a last line that a crash cut short
    bytes,
  };

  /// The file and its folder are made by the first append.
  AppendFile(std::filesystem::path path, Content content)
      : path_(std::move(path)), content_(content) {}
  AppendFile(const AppendFile&) = delete;
  AppendFile& operator=(const AppendFile&) = delete;
  ~AppendFile() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  /// Appends all of `records`, or throws and appends none.
  void append(std::string_view records) {
    if (records.empty()) return;
    // Someone may have removed the folder.
    if (struct stat status{};
        descriptor_ >= 0 && ::fstat(descriptor_, &status) == 0 && status.st_nlink == 0) {
      ::close(std::exchange(descriptor_, -1));
    }
    if (descriptor_ < 0) open();
    for (std::string_view rest = records; !rest.empty();) {
      const ssize_t written = ::write(descriptor_, rest.data(), rest.size());
      if (written < 0 && errno == EINTR) continue;
      if (written < 0) {
        const int error = errno;
        const auto partial = static_cast<off_t>(records.size() - rest.size());
        if (partial > 0)
          std::ignore = ::ftruncate(descriptor_, ::lseek(descriptor_, 0, SEEK_END) - partial);
        detail::throw_file_error("cannot write", path_, error);
      }
      rest.remove_prefix(static_cast<std::size_t>(written));
    }
  }

  const std::filesystem::path& path() const { return path_; }

 private:
  void open() {
    std::error_code reported_below;
    std::filesystem::create_directories(path_.parent_path(), reported_below);
    descriptor_ = ::open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (descriptor_ < 0) detail::throw_file_error("cannot write", path_);
    if (content_ != Content::lines) return;
    const off_t size = ::lseek(descriptor_, 0, SEEK_END);
    off_t whole = size;
    for (char last = 0;
         whole > 0 && ::pread(descriptor_, &last, 1, whole - 1) == 1 && last != '\n';)
      --whole;
    if (whole < size) std::ignore = ::ftruncate(descriptor_, whole);
  }

  std::filesystem::path path_;
  Content content_;
  int descriptor_ = -1;
};

}  // namespace looptap
