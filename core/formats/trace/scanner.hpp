// Cuts a Chrome trace, plain or gzipped, into the text of its events. It parses no more than it
// must, which is what makes merging gigabytes quick.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct gzFile_s;

namespace looptap::formats {

/// Views that are valid until the next event is read.
struct ScannedEvent {
  std::string_view text;
  // The values of these keys, as they are written; empty where there is no such key.
  std::string_view ph;
  std::string_view name;
  std::string_view ts;
  std::string_view pid;
  std::string_view id;
};

/// Failures throw std::runtime_error.
class TraceScanner {
 public:
  /// Reads up to the first event. The file is an array of events, or an object with "traceEvents".
  explicit TraceScanner(const std::filesystem::path& file);

  /// Nothing at the end. An array may lack its closing bracket, as Composer's do while it runs.
  std::optional<ScannedEvent> next();
  /// The text before the events; and once they have all been read, that after them too.
  const std::string& surroundings() const { return surroundings_; }

 private:
  bool read_more();

  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::string buffer_;
  std::size_t at_ = 0;
  std::string surroundings_;
  bool is_array_ = false;
  bool has_ended_ = false;
};

/// The first bytes after decompression. Empty if the file cannot be read.
std::string first_bytes(const std::filesystem::path& file, std::size_t most);
std::string last_bytes(const std::filesystem::path& file, std::size_t most);

/// Microseconds as nanoseconds, with no detour through a double where that can be helped.
std::optional<std::int64_t> parse_microseconds(std::string_view number);
// The value that follows the first `quoted_key` in some JSON.
std::optional<std::int64_t> integer_after(std::string_view json, std::string_view quoted_key);
std::optional<std::int64_t> nanoseconds_after(std::string_view json, std::string_view quoted_key);

}  // namespace looptap::formats
