#include <looptap/plugin/files/atomic_file.hpp>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <fstream>
#include <string>
#include <system_error>

namespace looptap::formats {
namespace {

namespace fs = std::filesystem;

constexpr std::streamsize copy_block = 1 << 18;

[[noreturn]] void fail(const char* what, const fs::path& path, int error = errno) {
  throw std::system_error(error, std::generic_category(), what + (" " + path.string()));
}

void make_folder(const fs::path& folder) {
  std::error_code error;
  if (!folder.empty()) fs::create_directories(folder, error);
  if (error) fail("cannot make the folder", folder, error.value());
}

}  // namespace

AtomicFile::AtomicFile(const fs::path& folder) {
  make_folder(folder);
  // Not mkstemp, which would ignore the umask.
  for (int attempt = 0; descriptor_ < 0; ++attempt) {
    temporary_ = folder / (".looptap-" + std::to_string(gettid()) + "-" + std::to_string(attempt));
    descriptor_ = ::open(temporary_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor_ < 0 && errno != EEXIST) fail("cannot write in", folder);
  }
  ::flock(descriptor_, LOCK_EX | LOCK_NB);  // which tells remove_abandoned that it is in use
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!published_) ::unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail("cannot write in", temporary_.parent_path());
    bytes.remove_prefix(static_cast<std::size_t>(written));
    size_ += static_cast<std::uint64_t>(written);
  }
}

void AtomicFile::append(const fs::path& other) {
  std::ifstream stream(other, std::ios::binary);
  if (!stream) fail("cannot read", other);
  std::string block(copy_block, '\0');
  while (stream.read(block.data(), copy_block).gcount() > 0)
    write({block.data(), static_cast<std::size_t>(stream.gcount())});
  if (stream.bad()) fail("cannot read", other, EIO);
}

void AtomicFile::read_back(std::uint64_t begin, std::uint64_t end,
                           const std::function<void(std::string_view)>& use) const {
  std::string block(std::min<std::uint64_t>(end - begin, copy_block), '\0');
  while (begin < end) {
    const ssize_t got =
        ::pread(descriptor_, block.data(), std::min<std::uint64_t>(end - begin, block.size()),
                static_cast<off_t>(begin));
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) fail("cannot read", temporary_, got == 0 ? EIO : errno);
    use({block.data(), static_cast<std::size_t>(got)});
    begin += static_cast<std::uint64_t>(got);
  }
}

void AtomicFile::publish(const fs::path& path) {
  // A network file system may report a full disk only when a descriptor is closed.
  if (::close(::fcntl(descriptor_, F_DUPFD_CLOEXEC, 0)) != 0) fail("cannot write", path);
  make_folder(path.parent_path());
  if (::rename(temporary_.c_str(), path.c_str()) != 0) {
    if (errno != ENOENT) fail("cannot write", path);
    // Someone has removed the folder, but the bytes are still there to be read.
    AtomicFile copy(path.parent_path());
    read_back(0, size_, [&](std::string_view bytes) { copy.write(bytes); });
    if (::rename(copy.temporary_.c_str(), path.c_str()) != 0) fail("cannot write", path);
    copy.published_ = true;
  }
  published_ = true;
}

void AtomicFile::publish_durably(const fs::path& path) {
  if (::fsync(descriptor_) != 0 && errno != EINVAL) fail("cannot write", path);
  publish(path);
  const int folder = ::open(fs::absolute(path).parent_path().c_str(), O_RDONLY | O_CLOEXEC);
  if (folder < 0) return;
  ::fsync(folder);  // not every file system can
  ::close(folder);
}

void AtomicFile::remove_abandoned(const fs::path& folder) {
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, missing)) {
    if (!entry.path().filename().string().starts_with(".looptap-")) continue;
    const int file = ::open(entry.path().c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (file < 0) continue;
    // An empty one may be about to be locked.
    if (::lseek(file, 0, SEEK_END) > 0 && ::flock(file, LOCK_EX | LOCK_NB) == 0)
      ::unlink(entry.path().c_str());
    ::close(file);
  }
}

void write_atomically(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path.parent_path());
  file.write(bytes);
  file.publish(path);
}

std::size_t extension_start(std::string_view name) {
  const std::size_t base = name.rfind('/') + 1;
  std::size_t start = name.size();
  for (std::size_t dot = name.rfind('.'); dot != name.npos && dot > base;
       dot = name.rfind('.', dot - 1)) {
    const std::string_view part = name.substr(dot + 1, start - dot - 1);
    if (!std::ranges::all_of(part, [](unsigned char c) { return std::isalpha(c) != 0; })) break;
    start = dot;
  }
  return start;
}

std::string numbered_name(std::string name, int n) {
  if (n > 0) name.insert(extension_start(name), "_" + std::to_string(n));
  return name;
}

int first_free_number(const fs::path& path) {
  int n = 0;
  std::error_code ignored;
  while (fs::exists(numbered_name(path.string(), n), ignored)) ++n;
  return n;
}

}  // namespace looptap::formats
