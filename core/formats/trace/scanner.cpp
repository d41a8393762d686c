#include "formats/trace/scanner.hpp"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>
#include <stdexcept>
#include <utility>

namespace looptap::formats {
namespace {

constexpr std::size_t scan_block = 1 << 20;
constexpr std::size_t longest_event = 16 << 20;
constexpr std::string_view json_space = " \t\r\n";

constexpr auto is_structural = [] {
  std::array<bool, 256> table{};
  for (const char c : std::string_view("\"{}[],\0", 7))
    table.at(static_cast<unsigned char>(c)) = true;
  return table;
}();

/// From an opening quote to just past its closing one; null if the text ends first.
const char* skip_string(const char* at) {
  for (++at; *at != '"'; ++at) {
    if (*at == '\\') ++at;
    if (*at == '\0') return nullptr;
  }
  return at + 1;
}

void note_member(ScannedEvent& event, std::string_view key, std::string_view value) {
  std::string_view* field = key == "ts"     ? &event.ts
                            : key == "pid"  ? &event.pid
                            : key == "ph"   ? &event.ph
                            : key == "name" ? &event.name
                            : key == "id"   ? &event.id
                                            : nullptr;
  if (field == nullptr) return;
  while (!value.empty() && (value.front() == ':' || value.front() <= ' ')) value.remove_prefix(1);
  while (!value.empty() && value.back() <= ' ') value.remove_suffix(1);
  *field = value;
}

/// `begin` is at the opening brace, in text that ends in NUL. Nothing if the text ends first.
std::optional<ScannedEvent> scan_event(const char* begin) {
  ScannedEvent event;
  std::string_view key;
  int depth = 1;
  for (const char* at = begin + 1;;) {
    while (!is_structural[static_cast<unsigned char>(*at)]) ++at;
    const char c = *at;
    if (c == '\0') return std::nullopt;
    if (c == '"') {
      const char* end = skip_string(at);
      if (end == nullptr) return std::nullopt;
      if (key.data() == nullptr) key = {at + 1, end - 1};
      at = end;
      continue;
    }
    if (depth == 1 && (c == ',' || c == '}') && key.data() != nullptr) {
      note_member(event, key, {key.end() + 1, at});
      key = {};
    }
    depth += (c == '{' || c == '[' ? 1 : 0) - (c == '}' || c == ']' ? 1 : 0);
    ++at;
    if (depth > 0) continue;
    event.text = {begin, at};
    return event;
  }
}

/// Plain files are read as they are.
std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> open_unpacking(const std::filesystem::path& file) {
  return {gzopen(file.c_str(), "rbe"), gzclose};
}

std::string_view value_after(std::string_view json, std::string_view quoted_key) {
  const std::size_t key = json.find(quoted_key);
  if (key == json.npos) return {};
  json.remove_prefix(
      std::min(json.size(), json.find_first_not_of(": \t\r\n", key + quoted_key.size())));
  return json.substr(0, json.find_first_of(",} \t\r\n"));
}

}  // namespace

TraceScanner::TraceScanner(const std::filesystem::path& file) : file_(open_unpacking(file)) {
  if (!file_) throw std::runtime_error(std::string("cannot read it: ") + std::strerror(errno));
  gzbuffer(file_.get(), 1 << 17);
  while (read_more()) {
    const std::size_t first = buffer_.find_first_not_of(json_space);
    is_array_ = first != buffer_.npos && buffer_[first] == '[';
    const std::size_t bracket =
        is_array_ ? first : buffer_.find('[', buffer_.find("\"traceEvents\""));
    if (bracket == buffer_.npos) continue;
    surroundings_ = buffer_.substr(0, bracket);
    at_ = bracket + 1;
    return;
  }
  throw std::runtime_error("it has no \"traceEvents\"");
}

bool TraceScanner::read_more() {
  buffer_.erase(0, std::exchange(at_, 0));
  if (buffer_.size() > longest_event)
    throw std::runtime_error("it has no event's end within 16 MiB");
  const std::size_t kept = buffer_.size();
  buffer_.resize(kept + scan_block);
  const int got = gzread(file_.get(), buffer_.data() + kept, scan_block);
  buffer_.resize(kept + std::max(got, 0));
  if (got < 0) throw std::runtime_error("it is damaged");
  // NUL marks the end of the buffer. One in the file becomes a byte that is not UTF-8.
  for (std::size_t at = buffer_.find('\0', kept); at != buffer_.npos; at = buffer_.find('\0', at))
    buffer_[at] = '\xFF';
  return got > 0;
}

std::optional<ScannedEvent> TraceScanner::next() {
  while (!has_ended_) {
    while (at_ < buffer_.size() &&
           (buffer_[at_] == ',' || json_space.find(buffer_[at_]) != json_space.npos))
      ++at_;
    if (buffer_[at_] == ']') {
      read_more();
      surroundings_.append(buffer_, 1);
      has_ended_ = true;
    } else if (at_ < buffer_.size() && buffer_[at_] != '{') {
      throw std::runtime_error("something that is no event stands among its events");
    } else if (auto event = at_ < buffer_.size() ? scan_event(&buffer_[at_]) : std::nullopt) {
      at_ += event->text.size();
      return event;
    } else if (!read_more()) {
      if (!is_array_ || !buffer_.empty()) throw std::runtime_error("it is cut short");
      has_ended_ = true;
    }
  }
  return std::nullopt;
}

std::string first_bytes(const std::filesystem::path& file, std::size_t most) {
  const auto stream = open_unpacking(file);
  std::string bytes(stream ? most : 0, '\0');
  if (stream)
    bytes.resize(std::max(gzread(stream.get(), bytes.data(), static_cast<unsigned>(most)), 0));
  return bytes;
}

std::string last_bytes(const std::filesystem::path& file, std::size_t most) {
  const auto stream = open_unpacking(file);
  if (!stream) return "";
  const std::uintmax_t size = std::filesystem::file_size(file);
  if (gzdirect(stream.get()) != 0 && size > most)
    gzseek(stream.get(), static_cast<z_off_t>(size - most), SEEK_SET);
  std::string tail;
  std::string block(1 << 16, '\0');
  for (int got = 0; (got = gzread(stream.get(), block.data(), 1 << 16)) > 0;) {
    tail.append(block, 0, got);
    tail.erase(0, tail.size() - std::min(tail.size(), most));
  }
  return tail;
}

std::optional<std::int64_t> parse_microseconds(std::string_view number) {
  constexpr std::int64_t limit =
      3'000'000'000'000'000;  // so that a base and a time add up without overflow
  const char* const begin = number.data();
  const char* const end = begin + number.size();
  std::int64_t whole = 0;
  auto [at, error] = std::from_chars(begin, end, whole);
  if (error != std::errc() || whole > limit || whole < -limit) return std::nullopt;
  std::int64_t fraction = 0;
  if (at != end && *at == '.') {
    ++at;
    for (int unit = 100; at != end && *at >= '0' && *at <= '9'; unit /= 10, ++at)
      fraction += unit * (*at - '0');
  }
  if (at == end) return (whole * 1000) + (number.front() == '-' ? -fraction : fraction);
  double value = 0;  // it has an exponent
  if (std::from_chars(begin, end, value).ptr != end || !(std::abs(value) <= limit))
    return std::nullopt;
  return std::llround(value * 1000);
}

std::optional<std::int64_t> integer_after(std::string_view json, std::string_view quoted_key) {
  constexpr std::int64_t limit = 3'000'000'000'000'000'000;
  const std::string_view text = value_after(json, quoted_key);
  std::int64_t value = 0;
  const bool is_number =
      std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc();
  return is_number && value >= 0 && value <= limit ? std::optional(value) : std::nullopt;
}

std::optional<std::int64_t> nanoseconds_after(std::string_view json, std::string_view quoted_key) {
  return parse_microseconds(value_after(json, quoted_key));
}

}  // namespace looptap::formats
