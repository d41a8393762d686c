#include "formats/trace/repair.hpp"

#include <looptap/plugin/json.hpp>
#include <nlohmann/json.hpp>

namespace looptap::formats {
namespace {

/// Of the valid escape that `text` starts with, or 0. A pair of surrogates is one escape.
std::size_t escape_length(std::string_view text) {
  for (const std::size_t length : {2, 6, 12}) {
    if (nlohmann::json::accept('"' + std::string(text.substr(0, length)) + '"')) return length;
  }
  return 0;
}

/// Takes a string, with its quotes, off the front of `json`.
void move_string(std::string_view& json, std::string& out) {
  std::string text;
  json.remove_prefix(1);
  while (!json.empty() && json.front() != '"') {
    std::size_t length = json.front() == '\\' ? escape_length(json) : 0;
    if (length > 0) {
      text +=
          nlohmann::json::parse('"' + std::string(json.substr(0, length)) + '"').get<std::string>();
    } else if (json.starts_with("\\u") &&
               json.find_first_not_of("0123456789abcdefABCDEF", 2) >= 6) {
      text += "\xEF\xBF\xBD";
      length = 6;
    } else {
      text += json.front();
      length = 1;
    }
    json.remove_prefix(std::min(length, json.size()));
  }
  json.remove_prefix(json.empty() ? 0 : 1);
  append_json_string(out, text);
}

/// Recognises the JSON that nearly all events are: ASCII strings without escapes, and numbers
/// without exponents. It is several times as fast as a full parser, which a merge would wait for.
class PlainJson {
 public:
  explicit PlainJson(std::string_view text) : at_(text.begin()), end_(text.end()) {}
  bool is_whole() { return value(0) && at_ == end_; }

 private:
  bool take(char wanted) {
    while (at_ != end_ && (*at_ == ' ' || *at_ == '\n')) ++at_;
    if (at_ == end_ || *at_ != wanted) return false;
    ++at_;
    return true;
  }
  bool rest_of_string() {
    while (at_ != end_ && *at_ >= ' ' && *at_ <= '~' && *at_ != '"' && *at_ != '\\') ++at_;
    if (at_ == end_ || *at_ != '"') return false;
    ++at_;
    return true;
  }
  bool digits(bool may_lead_with_zero) {
    const char* first = at_;
    while (at_ != end_ && *at_ >= '0' && *at_ <= '9') ++at_;
    const std::ptrdiff_t count = at_ - first;
    return count > 0 && count < 30 && (may_lead_with_zero || count == 1 || *first != '0');
  }
  bool items(char closing, int depth) {
    if (take(closing)) return true;
    for (bool has_more = true; has_more; has_more = take(',')) {
      if (closing == '}' && !(take('"') && rest_of_string() && take(':'))) return false;
      if (!value(depth)) return false;
    }
    return take(closing);
  }
  bool value(int depth) {
    if (take('"')) return rest_of_string();
    if (take('{')) return depth < 8 && items('}', depth + 1);
    if (take('[')) return depth < 8 && items(']', depth + 1);
    take('-');
    if (!digits(false)) return false;
    if (at_ == end_ || *at_ != '.') return true;
    ++at_;
    return digits(true);
  }

  const char* at_;
  const char* end_;
};

}  // namespace

bool is_json(std::string_view text) {
  return PlainJson(text).is_whole() || nlohmann::json::accept(text);
}

std::string repair_json(std::string_view json) {
  std::string out;
  while (!json.empty()) {
    if (json.front() == '"') {
      move_string(json, out);
      continue;
    }
    std::size_t length = 1;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (json.starts_with(word)) length = word.size();
    }
    const char* quote = length > 1 ? "\"" : "";
    out.append(quote).append(json.substr(0, length)).append(quote);
    json.remove_prefix(length);
  }
  return out;
}

}  // namespace looptap::formats
