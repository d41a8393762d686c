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

}  // namespace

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
