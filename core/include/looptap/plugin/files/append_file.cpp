#include <looptap/plugin/files/append_file.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>
#include <tuple>
#include <utility>

namespace looptap::formats {

AppendFile::~AppendFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void AppendFile::open() {
  std::error_code reported_below;
  std::filesystem::create_directories(path_.parent_path(), reported_below);
  descriptor_ = ::open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (descriptor_ < 0)
    throw std::system_error(errno, std::generic_category(), "cannot write " + path_.string());
  const off_t size = ::lseek(descriptor_, 0, SEEK_END);
  off_t whole = size;
  for (char last = 0;
       lines_ && whole > 0 && ::pread(descriptor_, &last, 1, whole - 1) == 1 && last != '\n';) {
    --whole;
  }
  if (whole < size) std::ignore = ::ftruncate(descriptor_, whole);
}

void AppendFile::append(std::string_view records) {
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
      const auto torn = static_cast<off_t>(records.size() - rest.size());
      if (torn > 0)
        std::ignore = ::ftruncate(descriptor_, ::lseek(descriptor_, 0, SEEK_END) - torn);
      throw std::system_error(error, std::generic_category(), "cannot write " + path_.string());
    }
    rest.remove_prefix(static_cast<std::size_t>(written));
  }
}

}  // namespace looptap::formats
