#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <system_error>
#include <thread>

namespace looptap {

/// A lock between processes that ends with its holder, however that dies. A forked child does not
/// inherit it. It does not keep the threads of one process apart.
class FileLock {
 public:
  /// Makes the file and its folder if they are missing, but does not lock it. Throws
  /// std::system_error.
  explicit FileLock(const std::filesystem::path& file) {
    std::error_code reported_below;
    std::filesystem::create_directories(file.parent_path(), reported_below);
    descriptor_ = ::open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor_ < 0)
      throw std::system_error(errno, std::generic_category(), "cannot write " + file.string());
  }
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock() { ::close(descriptor_); }

  /// Locks it. Returns false if another process still holds it after `timeout`.
  bool take(std::chrono::duration<double> timeout) const {
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    struct flock whole{};
    whole.l_type = F_WRLCK;
    while (::fcntl(descriptor_, F_SETLK, &whole) != 0) {
      if (errno != EACCES && errno != EAGAIN) return true;  // this file system has no locks
      if (std::chrono::steady_clock::now() >= deadline) return false;
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    return true;
  }

  /// Whether another process holds it. Read access is enough. Do not ask about a lock that this
  /// process holds: closing any descriptor of the file releases it.
  static bool is_held(const std::filesystem::path& file) {
    const int descriptor = ::open(file.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return false;
    struct flock whole{};
    whole.l_type = F_RDLCK;
    const bool is_free = ::fcntl(descriptor, F_GETLK, &whole) == 0 && whole.l_type == F_UNLCK;
    ::close(descriptor);
    return !is_free;
  }

 private:
  int descriptor_ = -1;
};

}  // namespace looptap
