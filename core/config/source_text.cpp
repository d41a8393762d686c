#include "config/source_text.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <looptap/run/error.hpp>

#include "support/text/text.hpp"

namespace looptap::config {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view no_break_space = "\u00A0";
constexpr std::array invisible = {no_break_space, "\u200B"sv, "\u202F"sv, "\u3000"sv, "\uFEFF"sv};
constexpr std::array curly_quotes = {"\u2018"sv, "\u2019"sv, "\u201C"sv, "\u201D"sv, "\u201E"sv};
constexpr const char* invisible_advice =
    "there is an invisible character here, such as a no-break space; retype it with plain spaces";

bool has_invisible(std::string_view text) {
  return std::ranges::any_of(invisible, [&](auto mark) { return text.find(mark) != text.npos; });
}

std::string utf16_to_utf8(std::string_view bytes, const std::string& source) {
  const std::size_t high = bytes.starts_with("\xFE") ? 0 : 1;
  const auto byte = [&](std::size_t i) { return static_cast<unsigned char>(bytes[i]); };
  std::u16string units;
  for (std::size_t i = 0; i + 1 < bytes.size(); i += 2) {
    units += static_cast<char16_t>((byte(i + high) << 8) | byte(i + 1 - high));
  }
  try {
    return std::filesystem::path(units).string();  // the standard library's one way to convert
  } catch (const std::exception&) {
    throw ConfigError(source + ": its UTF-16 is damaged; save it as UTF-8");
  }
}

}  // namespace

SourceText::SourceText(std::string bytes, const std::string& source) : line_starts_{0} {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    bytes = utf16_to_utf8(bytes, source);
  }
  if (bytes.starts_with("\uFEFF")) bytes.erase(0, 3);
  if (bytes.find('\0') != std::string::npos) {
    throw ConfigError(source + ": it holds NUL bytes, so it is not UTF-8 text; save it as UTF-8");
  }
  // yaml-cpp overlooks an unclosed quote when a line break ends the file.
  bytes.erase(bytes.find_last_not_of(" \t\r\n\x1A") + 1);

  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (bytes[i] == '\r' && bytes[i + 1] == '\n') continue;
    text_ += bytes[i] == '\r' ? '\n' : bytes[i];
    if (text_.back() == '\n') line_starts_.push_back(text_.size());
  }

  // This breaks the key, but the parser would report it only on some later line.
  for (int index = 0; index < std::ssize(line_starts_); ++index) {
    const std::size_t colon = line(index).find_first_of(":#\"'");
    if (colon != std::string::npos && line(index).substr(colon).starts_with(":\u00A0")) {
      throw ConfigError(source + ":" + std::to_string(index + 1) + ":" + std::to_string(colon + 2) +
                        ": " + invisible_advice);
    }
  }
}

std::string_view SourceText::line(int index) const {
  if (index < 0 || static_cast<std::size_t>(index) >= line_starts_.size()) return {};
  const std::string_view rest = std::string_view(text_).substr(line_starts_[index]);
  return rest.substr(0, rest.find('\n'));
}

std::string SourceText::indentation_problem(int index) const {
  const std::string_view text = line(index);
  const std::string_view rest = text.substr(std::min(text.find_first_not_of(' '), text.size()));
  if (rest.starts_with('\t')) return "this line is indented with a tab; YAML needs spaces";
  return has_invisible(rest.substr(0, 3)) ? invisible_advice : "";
}

std::string SourceText::syntax_hint(int index) const {
  for (const int at : {index, index - 1}) {
    if (std::string problem = indentation_problem(at); !problem.empty()) return problem;
  }
  const std::string_view text = line(index);
  if (text.starts_with("```")) return "remove the ``` lines, which belong to Markdown";
  if (has_invisible(text)) return invisible_advice;
  if (text.find("${") != text.npos) return "inside {...} or [...], put \"${...}\" in quotes";
  if (text.find("}/") != text.npos || text.find("}.") != text.npos ||
      text.find("}-") != text.npos || text.find("}_") != text.npos) {
    return "put a name with {placeholders} in quotes";
  }
  return text.find('\\') != text.npos ? "use single quotes around text with backslashes" : "";
}

std::string scalar_problem(std::string_view text, bool quoted, bool is_key) {
  if (!is_utf8(text)) return "this text is not valid UTF-8; save the file as UTF-8";
  if (quoted) return "";
  if (std::ranges::any_of(curly_quotes, [&](auto mark) { return text.starts_with(mark); })) {
    return "YAML does not take curly quotes as quotes; retype them as \" or '";
  }
  const bool at_edge = std::ranges::any_of(
      invisible, [&](auto mark) { return text.starts_with(mark) || text.ends_with(mark); });
  const bool after_colon = text.find(":\u00A0") != text.npos;
  return at_edge || after_colon || (is_key && has_invisible(text)) ? invisible_advice : "";
}

}  // namespace looptap::config
