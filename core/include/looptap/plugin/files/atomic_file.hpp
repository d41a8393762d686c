// A file that appears under its name whole, or not at all.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <looptap/run/error.hpp>
#include <string_view>

namespace looptap::formats {

/// Writes to a hidden file in a folder, until publish() renames it. Failures throw
/// std::system_error, with the path.
class LOOPTAP_API AtomicFile {
 public:
  /// Makes the folder if need be.
  explicit AtomicFile(const std::filesystem::path& folder);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  /// Removes the file unless it was published.
  ~AtomicFile();

  void write(std::string_view bytes);
  /// Appends all of another file.
  void append(const std::filesystem::path& other);
  /// Shows `use` its own bytes [begin, end), a block at a time.
  void read_back(std::uint64_t begin, std::uint64_t end,
                 const std::function<void(std::string_view)>& use) const;
  std::uint64_t size() const { return size_; }
  /// For a library that insists on writing or reading by name.
  const std::filesystem::path& temporary_path() const { return temporary_; }

  /// Replaces any file at `path`.
  void publish(const std::filesystem::path& path);
  /// The same, and it would survive a power cut.
  void publish_durably(const std::filesystem::path& path);

  /// Removes the hidden files that killed processes have left in a folder.
  static void remove_abandoned(const std::filesystem::path& folder);

 private:
  std::filesystem::path temporary_;
  int descriptor_ = -1;
  std::uint64_t size_ = 0;
  bool published_ = false;
};

void write_atomically(const std::filesystem::path& path, std::string_view bytes);

/// Where the extension of a file name starts: ".pt.trace.json" in "rank0.5.pt.trace.json".
std::size_t extension_start(std::string_view name);
/// `name` with `_n` before its extension; `name` itself for 0.
std::string numbered_name(std::string name, int n);
/// The lowest n for which numbered_name(path, n) does not exist.
int first_free_number(const std::filesystem::path& path);

}  // namespace looptap::formats
