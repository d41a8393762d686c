// What it takes to write files inside somebody else's process.
#pragma once

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <string_view>

namespace looptap::detail {

inline bool is_same_file(const struct stat& a, const struct stat& b) {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/// While one lives, a write of this thread to a broken pipe or past `ulimit -f` only fails, and
/// raises no signal. It is safe in a signal handler.
class QuietWrites {
 public:
  QuietWrites() noexcept {
    sigemptyset(&held_);
    sigaddset(&held_, SIGPIPE);
    sigaddset(&held_, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &held_, &before_);
    sigset_t pending;
    sigpending(&pending);
    for (const int signal : {SIGPIPE, SIGXFSZ}) {
      if (sigismember(&pending, signal) == 1) sigdelset(&held_, signal);  // it is the program's
    }
  }
  QuietWrites(const QuietWrites&) = delete;
  QuietWrites& operator=(const QuietWrites&) = delete;
  ~QuietWrites() {
    const int error = errno;
    const timespec at_once{};
    while (sigtimedwait(&held_, nullptr, &at_once) > 0) {
    }
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
    errno = error;
  }

 private:
  sigset_t held_{};
  sigset_t before_{};
};

/// Removes from `bytes` what it has written. If that is not all, errno says why.
inline bool write_all(int descriptor, std::string_view& bytes) noexcept {
  const QuietWrites quiet;
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return false;
    bytes.remove_prefix(static_cast<std::size_t>(written));
  }
  return true;
}

/// An open file that stays out of the program's way. Its number is far above those that the program
/// gets, and is closed on exec. A daemon may close it all the same and reuse the number, so each
/// use checks that the file is still there. It is safe in a signal handler.
class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(); }

  /// If it fails, errno says why.
  bool open(const char* path, int flags) noexcept {
    close();
    const int first = ::open(path, flags | O_CLOEXEC, 0666);
    return first >= 0 && adopt(first);
  }

  /// Takes over one that is open, with O_CLOEXEC, while this is not.
  bool adopt(int first) noexcept {
    constexpr int out_of_the_way = 256;
    int moved = ::fcntl(first, F_DUPFD_CLOEXEC, out_of_the_way);
    if (moved < 0) moved = ::fcntl(first, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (moved < 0 && first > STDERR_FILENO && errno != EBADF) moved = first;
    if (moved != first && (moved >= 0 || errno != EBADF)) ::close(first);
    if (moved >= 0 && ::fstat(moved, &file_) == 0) number_ = moved;
    return number_ >= 0;
  }

  /// -1 if it is not open, or the program has closed it.
  int get() noexcept {
    struct stat now{};
    // A network file system fails with ESTALE for a file that is still open.
    if (number_ >= 0 && (::fstat(number_, &now) == 0 ? !is_same_file(now, file_) : errno == EBADF))
      number_ = -1;
    return number_;
  }

  /// False if a network file system reports only now that a write has failed.
  bool close() noexcept {
    const int number = get();
    number_ = -1;
    return number < 0 || ::close(number) == 0;
  }

 private:
  int number_ = -1;
  struct stat file_{};
};

}  // namespace looptap::detail
