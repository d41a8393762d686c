#include "tracking/sheet/csv_sheet.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iterator>
#include <looptap/plugin/files/atomic_file.hpp>
#include <looptap/plugin/files/file_lock.hpp>
#include <mutex>

#include "support/text/text.hpp"
#include "tracking/sheet/csv_table.hpp"

namespace looptap::plugins {
namespace {

/// A spreadsheet would run text that starts like a formula. The apostrophe is its own sign for
/// text.
std::string as_text(const std::string& text) {
  const std::size_t start = text.find_first_not_of(' ');
  const bool is_risky =
      start != text.npos && std::string_view("=+-@'\t\r\n").find(text[start]) != text.npos;
  return is_risky ? "'" + text : text;
}

std::string field_of(const Cell& cell, char decimal_mark) {
  if (const auto* text = std::get_if<std::string>(&cell.value)) return as_text(*text);
  const double number = std::get<double>(cell.value);
  std::string text = fmt::format("{}", number);
  std::ranges::replace(text, '.', decimal_mark);
  return std::isfinite(number) ? text : as_text(text);
}

/// The mark in a number such as 0,125. '\0' for other text, and for 1,250, which may be a thousand.
char decimal_mark_in(const std::string& field) {
  constexpr const char* digits = "0123456789";
  const std::size_t begin = field.starts_with('-') ? 1 : 0;
  const std::size_t mark = field.find_first_not_of(digits, begin);
  if (mark == begin || mark == field.npos || (field[mark] != ',' && field[mark] != '.')) return 0;
  const std::size_t end = std::min(field.find_first_not_of(digits, mark + 1), field.size());
  if (end == mark + 1 || field.find_first_not_of("0123456789eE+-", end) != field.npos) return 0;
  const bool may_be_grouped =
      end == field.size() && end - mark == 4 && mark - begin <= 3 && field[begin] != '0';
  return may_be_grouped ? '\0' : field[mark];
}

/// That of most of its numbers. Without any, semicolons suggest a locale with decimal commas.
char decimal_mark_of(const CsvTable& table, std::size_t names_column) {
  int comma_lead = 0;
  for (const CsvLine& line : table.lines) {
    for (std::size_t i = 0; i < line.fields.size(); ++i) {
      const char mark =
          i == names_column ? '\0' : decimal_mark_in(std::string(trim(line.fields[i])));
      comma_lead += (mark == ',' ? 1 : 0) - (mark == '.' ? 1 : 0);
    }
  }
  return comma_lead > 0 || (comma_lead == 0 && table.separator == ';') ? ',' : '.';
}

/// A spreadsheet that saves the file may have taken the apostrophe off.
bool holds(const std::string& field, const std::string& text) {
  return field == as_text(text) || (field == text && !text.starts_with('\''));
}

/// People move columns, pad headings and change their case. Past the last, if there is none.
std::size_t column_of(const std::vector<std::string>& headings, const std::string& heading,
                      const Row& row) {
  const auto is_exactly = [](const std::string& each, const std::string& wanted) {
    return holds(each, wanted) || trim(each) == wanted;
  };
  auto found =
      std::ranges::find_if(headings, [&](const auto& each) { return is_exactly(each, heading); });
  if (found != headings.end()) return found - headings.begin();
  // A run that logs both "t" and "T" needs a column for each.
  const std::string lowered = lower(heading);
  const bool has_twin =
      lowered == run_heading || std::ranges::any_of(row.cells, [&](const Cell& cell) {
        return cell.heading != heading && lower(cell.heading) == lowered;
      });
  if (heading == run_heading || !has_twin) {
    found = std::ranges::find_if(
        headings, [&](const auto& each) { return is_exactly(lower(each), lowered); });
  }
  return found - headings.begin();
}

void set_field(CsvLine& line, std::size_t column, std::string text) {
  line.fields.resize(std::max(line.fields.size(), column + 1));
  line.fields[column] = std::move(text);
  line.as_read.reset();
}

CsvLine& line_of(CsvTable& table, std::size_t names_column, const std::string& run) {
  std::vector<CsvLine>& lines = table.lines;
  auto line = std::find_if(lines.begin() + 1, lines.end(), [&](const CsvLine& each) {
    return names_column < each.fields.size() &&
           (holds(each.fields[names_column], run) ||
            holds(std::string(trim(each.fields[names_column])), run));
  });
  if (line != lines.end()) return *line;
  while (std::prev(line)->is_empty()) --line;  // spreadsheets leave empty rows at the end
  return *lines.emplace(line);
}

void set_cells(CsvTable& table, const Row& row) {
  const std::size_t names_column = column_of(table.lines.front().fields, run_heading, row);
  const char decimal_mark = decimal_mark_of(table, names_column);
  // A new column goes after all cells, even those that have no heading.
  std::size_t width = 0;
  for (const CsvLine& each : table.lines) width = std::max(width, each.fields.size());
  CsvLine& line = line_of(table, names_column, row.run);
  CsvLine& headings = table.lines.front();
  set_field(line, names_column, as_text(row.run));
  for (const Cell& cell : row.cells) {
    std::size_t column = column_of(headings.fields, cell.heading, row);
    if (column == headings.fields.size()) {
      column = width++;
      set_field(headings, column, as_text(cell.heading));
    }
    if (!cell.is_blank()) set_field(line, column, field_of(cell, decimal_mark));
  }
}

/// Whether writing it would mix UTF-8 into a file of another encoding.
bool needs_utf8(const Row& row) {
  std::string text = row.run;
  for (const Cell& cell : row.cells) text += cell.heading + field_of(cell, '.');
  return is_utf8(text) && std::ranges::any_of(text, [](unsigned char c) { return c >= 0x80; });
}

}  // namespace

void update_csv(const std::filesystem::path& file, const Row& row) {
  static std::mutex between_runs;
  const std::scoped_lock in_this_process(between_runs);
  // The lock is on a separate file, since each update replaces the sheet.
  FileLock lock(file.parent_path() / ("." + file.filename().string() + ".lock"));
  if (!lock.take(std::chrono::seconds(10)))
    throw std::runtime_error("another process keeps " + file.string() + " locked");
  std::ifstream stream(file, std::ios::binary);
  if (!stream && std::filesystem::exists(file))
    throw std::runtime_error("cannot read " + file.string());
  const std::string text(std::istreambuf_iterator<char>(stream), {});
  CsvTable table;
  try {
    table = CsvTable::parse(text);
    if (!is_utf8(text) && needs_utf8(row))
      throw std::runtime_error(
          "it is not UTF-8, which this run's text needs; save it as CSV in UTF-8");
    set_cells(table, row);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(file.string() + " was left as it is, since " + error.what());
  }
  write_atomically(file, table.text());
}

}  // namespace looptap::plugins
