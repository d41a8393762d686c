#include "tracking/sheet/csv_table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "support/text/text.hpp"
#include "tracking/sheet/row.hpp"

namespace looptap::plugins {
namespace {

/// Takes the line break off the front of `text`, if there is one.
std::string_view take_line_break(std::string_view& text) {
  const std::string_view taken = text.substr(0, text.starts_with("\r\n") ? 2 : 1);
  text.remove_prefix(taken.size());
  return taken;
}

/// Takes a line off the front of `text`, up to its line break. Nothing if a quote is never closed.
std::optional<CsvLine> take_line(std::string_view& text, char separator) {
  CsvLine line{{""}};
  bool is_quoted = false;
  std::size_t i = 0;
  for (; i < text.size() && (is_quoted || (text[i] != '\r' && text[i] != '\n')); ++i) {
    const char c = text[i];
    std::string& field = line.fields.back();
    if (is_quoted && text.substr(i, 2) == "\"\"") {
      field += text[i++];
    } else if (c == '"' && (is_quoted || field.find_first_not_of(' ') == field.npos)) {
      if (!is_quoted) field.clear();
      is_quoted = !is_quoted;
    } else if (c == separator && !is_quoted) {
      line.fields.emplace_back();
    } else {
      field += c;
    }
  }
  if (is_quoted) return std::nullopt;
  line.as_read = text.substr(0, i);
  text.remove_prefix(i);
  return line;
}

struct HeadingLine {
  char separator;
  std::size_t offset;
  bool has_other_headings;
};

/// The first line with a cell "run" and another. "run" alone counts only if there is no such line,
/// since it may be a title.
std::optional<HeadingLine> find_headings(std::string_view text, char separator) {
  const auto is_run = [](const std::string& field) { return lower(trim(field)) == run_heading; };
  const auto is_other = [&](const std::string& field) {
    return !is_run(field) && !trim(field).empty();
  };
  std::optional<HeadingLine> alone;
  for (std::string_view rest = text; !rest.empty(); take_line_break(rest)) {
    const std::size_t offset = text.size() - rest.size();
    const std::optional<CsvLine> line = take_line(rest, separator);
    if (!line) break;
    if (std::ranges::none_of(line->fields, is_run)) continue;
    if (std::ranges::any_of(line->fields, is_other)) return HeadingLine{separator, offset, true};
    if (!alone) alone = {separator, offset, false};
  }
  return alone;
}

/// Excel's first line "sep=;" leaves only one.
std::string possible_separators(std::string_view text) {
  if (text.starts_with('"')) text.remove_prefix(1);
  return text.size() > 4 && lower(text.substr(0, 4)) == "sep=" ? std::string(1, text[4]) : ",;\t";
}

HeadingLine choose_headings(std::string_view text) {
  std::vector<HeadingLine> found;
  for (const char separator : possible_separators(text)) {
    if (const auto headings = find_headings(text, separator)) found.push_back(*headings);
  }
  if (found.empty()) {
    throw std::runtime_error(
        "no line has the heading 'run', between commas, semicolons or tabs; put it back above the "
        "runs' names");
  }
  const auto rank = [](const HeadingLine& each) {
    return std::pair(!each.has_other_headings, each.offset);
  };
  std::ranges::stable_sort(found, {}, rank);
  if (found.size() > 1 && found[0].has_other_headings && rank(found[0]) == rank(found[1])) {
    throw std::runtime_error(fmt::format(
        "either '{0}' or '{1}' may separate its headings; add the first line sep={0} or sep={1}",
        found[0].separator, found[1].separator));
  }
  return found.front();
}

std::string quoted_if_need_be(const std::string& field, char separator) {
  if (field.find_first_of(std::string{separator} + ";\t\"\r\n") == field.npos) return field;
  std::string text = "\"";
  for (const char c : field) text.append(c == '"' ? 2 : 1, c);
  return text + '"';
}

}  // namespace

bool CsvLine::is_empty() const {
  return std::ranges::all_of(fields, [](const std::string& field) { return trim(field).empty(); });
}

CsvTable CsvTable::parse(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") || text.find('\0') != text.npos)
    throw std::runtime_error("it is UTF-16, or not text; save it as CSV in UTF-8");
  CsvTable table;
  if (text.starts_with("\xEF\xBB\xBF")) table.preamble = text.substr(0, 3);
  text.remove_prefix(table.preamble.size());
  if (text.find_first_not_of(" ,;\t\r\n") == text.npos) text = run_heading;

  const HeadingLine headings = choose_headings(text);
  table.separator = headings.separator;
  table.preamble += text.substr(0, headings.offset);
  for (std::string_view rest = text.substr(headings.offset); !rest.empty();) {
    std::optional<CsvLine> line = take_line(rest, table.separator);
    if (!line) {
      throw std::runtime_error(
          fmt::format("a quote in its line {} is never closed",
                      1 + std::ranges::count(text.substr(0, text.size() - rest.size()), '\n')));
    }
    const std::string_view line_break = take_line_break(rest);
    if (table.lines.empty() && !line_break.empty()) table.line_break = line_break;
    table.lines.push_back(std::move(*line));
  }
  return table;
}

std::string CsvTable::text() const {
  std::string text = preamble;
  const std::size_t width = lines.front().fields.size();
  for (const CsvLine& line : lines) {
    text += line.as_read.value_or("");
    for (std::size_t i = 0; !line.as_read && i < line.fields.size(); ++i)
      text.append(i > 0 ? 1 : 0, separator).append(quoted_if_need_be(line.fields[i], separator));
    if (!line.is_empty()) text.append(width - std::min(width, line.fields.size()), separator);
    text += line_break;
  }
  return text;
}

}  // namespace looptap::plugins
