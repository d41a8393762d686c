#include "tracking/sheet/csv_sheet.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iterator>
#include <looptap/plugin/files/atomic_file.hpp>
#include <looptap/plugin/files/file_lock.hpp>
#include <mutex>
#include <utility>

#include "common/text.hpp"

namespace looptap::plugins {
namespace {

using Table = std::vector<std::vector<std::string>>;

constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

Table parse_csv(std::string_view text) {
  Table table;
  bool is_quoted = false;
  bool starts_row = true;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (std::exchange(starts_row, false)) table.emplace_back(1);
    std::string& field = table.back().back();
    const bool is_doubled = text.substr(i, 2) == "\"\"";
    if (c == '"' && is_quoted && is_doubled) {
      field += text[i++];
    } else if (c == '"' && (is_quoted || field.empty())) {
      is_quoted = !is_quoted;
    } else if (is_quoted || (c != ',' && c != '\r' && c != '\n')) {
      field += c;
    } else if (c == ',') {
      table.back().emplace_back();
    } else {
      starts_row = text.substr(i, 2) != "\r\n";
    }
  }
  if (is_quoted) throw std::runtime_error("a quote in it is never closed");
  return table;
}

std::string print_csv(const Table& table) {
  std::string text;
  for (std::vector<std::string> row : table) {
    row.resize(std::max(row.size(), table.front().size()));
    for (const std::string& field : row) {
      const bool needs_quotes = field.find_first_of(",;\t\"\r\n") != field.npos;
      text += &field == row.data() ? "" : ",";
      text += needs_quotes ? "\"" : "";
      for (const char c : field) text.append(c == '"' ? 2 : 1, c);
      text += needs_quotes ? "\"" : "";
    }
    text += '\n';
  }
  return text;
}

/// A spreadsheet would run text that starts like a formula. The apostrophe is its own sign for
/// text.
std::string as_text(const std::string& text) {
  const std::size_t start = text.find_first_not_of(' ');
  const bool is_risky =
      start != text.npos && std::string_view("=+-@'\t\r\n").find(text[start]) != text.npos;
  return is_risky ? "'" + text : text;
}

std::string field_of(const Cell& cell) {
  if (const auto* text = std::get_if<std::string>(&cell.value)) return as_text(*text);
  const double number = std::get<double>(cell.value);
  return std::isfinite(number) ? fmt::format("{}", number) : as_text(fmt::format("{}", number));
}

/// A spreadsheet that saves the file may have taken the apostrophe off.
bool holds(const std::string& field, const std::string& text) {
  return field == as_text(text) || (field == text && !text.starts_with('\''));
}

/// People move columns, and pad headings. Past the last, if there is none.
std::size_t column_of(const std::vector<std::string>& headings, const std::string& heading) {
  const auto is_it = [&](const std::string& each) {
    return holds(each, heading) || trim(each) == heading;
  };
  return std::ranges::find_if(headings, is_it) - headings.begin();
}

std::string& field_at(std::vector<std::string>& line, std::size_t column) {
  line.resize(std::max(line.size(), column + 1));
  return line[column];
}

void set_cells(Table& table, const Row& row) {
  if (table.empty()) table.push_back({run_heading});
  const std::size_t names = column_of(table.front(), run_heading);
  if (names == table.front().size())
    throw std::runtime_error("its first line has no column 'run', with commas between the columns");
  auto line = std::find_if(table.begin() + 1, table.end(), [&](const auto& each) {
    return names < each.size() && holds(each[names], row.run);
  });
  if (line == table.end()) line = table.emplace(line);
  field_at(*line, names) = as_text(row.run);
  std::vector<std::string>& headings = table.front();
  for (const Cell& cell : row.cells) {
    const std::size_t column = column_of(headings, cell.heading);
    if (column == headings.size()) headings.push_back(as_text(cell.heading));
    if (!cell.is_blank()) field_at(*line, column) = field_of(cell);
  }
}

}  // namespace

void update_csv(const std::filesystem::path& file, const Row& row) {
  static std::mutex between_runs;
  const std::scoped_lock in_this_process(between_runs);
  // Not on the file itself, which each update replaces.
  FileLock lock(file.parent_path() / ("." + file.filename().string() + ".lock"));
  if (!lock.take(std::chrono::seconds(10)))
    throw std::runtime_error("another process keeps " + file.string() + " locked");
  std::ifstream stream(file, std::ios::binary);
  if (!stream && std::filesystem::exists(file))
    throw std::runtime_error("cannot read " + file.string());
  const std::string text(std::istreambuf_iterator<char>(stream), {});
  const std::size_t mark = text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0;
  Table table;
  try {
    table = parse_csv(std::string_view(text).substr(mark));
    set_cells(table, row);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(file.string() + " was left as it is, since " + error.what());
  }
  write_atomically(file, text.substr(0, mark) + print_csv(table));
}

}  // namespace looptap::plugins
