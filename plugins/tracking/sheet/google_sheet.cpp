#include "tracking/sheet/google_sheet.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "net/back_off.hpp"
#include "support/text/text.hpp"

namespace looptap::plugins {
namespace {

using nlohmann::json;

std::string escaped(std::string_view text, std::string_view special, char sign) {
  std::string result;
  for (const char c : text) {
    if (special.find(c) != special.npos) result += sign;
    result += c;
  }
  return result;
}

/// "A1" for 0 and 0.
std::string cell_name(std::size_t column, std::size_t line) {
  std::string letters;
  for (++column; column > 0; column = (column - 1) / 26)
    letters.insert(0, 1, static_cast<char>('A' + ((column - 1) % 26)));
  return letters + std::to_string(line + 1);
}

/// What it reads back must equal what it wrote, and JSON carries only UTF-8.
std::string sendable(const std::string& text) { return is_utf8(text) ? text : printable(text); }

json value_of(const Cell& cell) {
  if (const auto* text = std::get_if<std::string>(&cell.value)) return sendable(*text);
  const double number = std::get<double>(cell.value);
  return std::isfinite(number) ? json(number) : json(fmt::format("{}", number));
}

/// Skips the first cell, which is a heading and must not match a run or a metric.
std::size_t place_of(const std::vector<std::string>& cells, const std::string& text) {
  return cells.empty() ? 0
                       : std::find(cells.begin() + 1, cells.end(), sendable(text)) - cells.begin();
}

json one_row(const json& values) { return json::array({values}); }

}  // namespace

void GoogleSheet::update(const Row& row) {
  constexpr int most_retries = 5;
  for (int attempt = 0;; ++attempt) {
    try {
      try_update(row);
      return;
    } catch (const TemporaryFailure&) {
      if (attempt == most_retries || !deadline_.sleep(back_off(attempt))) throw;
    } catch (const std::exception&) {
      has_worksheet_ = false;  // someone may have removed it
      throw;
    }
  }
}

void GoogleSheet::try_update(const Row& row) {
  if (url_.empty()) {
    url_ = address_.api_url.value_or("https://sheets.googleapis.com") + "/v4/spreadsheets/" +
           url_encoded(find_spreadsheet());
  }
  if (!has_worksheet_) worksheet_properties();
  has_worksheet_ = true;
  const std::vector<std::string> found = read("1:1", false);
  const std::vector<std::string> headings = ensure_headings(row, found);
  const std::size_t line = ensure_line(row.run);

  std::map<std::size_t, json> values;
  // Two runs may claim one new column at once. The loser takes its value out again,
  // unless there are fewer columns now: then a person has removed one, and the rest have moved.
  for (const auto& [column, heading] : written_) {
    if (found.size() >= headings_seen_ && column < found.size() &&
        place_of(found, heading) == found.size())
      values[column] = "";
  }
  std::map<std::size_t, std::string> now_written;
  for (const Cell& cell : row.cells) {
    if (cell.is_blank()) continue;
    values[place_of(headings, cell.heading)] = value_of(cell);
    now_written[place_of(headings, cell.heading)] = cell.heading;
  }
  json data = json::array();
  for (const auto& [column, value] : values) {
    data.push_back(
        {{"range", range(cell_name(column, line))}, {"values", one_row(json::array({value}))}});
  }
  write(data);
  written_ = std::move(now_written);
  headings_seen_ = headings.size();
}

std::string GoogleSheet::find_spreadsheet() {
  const std::string query =
      "name='" + escaped(address_.title, "'\\", '\\') +
      "' and mimeType='application/vnd.google-apps.spreadsheet' and trashed=false";
  const std::string url =
      address_.api_url.value_or("https://www.googleapis.com") +
      "/drive/v3/files?supportsAllDrives=true&includeItemsFromAllDrives=true&q=" +
      url_encoded(query);
  std::vector<std::string> ids;
  std::string page;
  do {
    const json answer = api_.call(page.empty() ? url : url + "&pageToken=" + url_encoded(page));
    for (const json& file : answer.value("files", json::array())) ids.push_back(file.at("id"));
    page = answer.value("nextPageToken", "");
  } while (!page.empty() && ids.size() < 2);
  if (ids.size() == 1) return ids.front();
  throw std::runtime_error(
      ids.empty()
          ? fmt::format("there is no spreadsheet '{}'; make it, and share it with {}",
                        address_.title, api_.email())
          : fmt::format("several spreadsheets are named '{}'; rename all but one", address_.title));
}

json GoogleSheet::worksheet_properties() {
  const auto find = [&]() -> json {
    for (const json& sheet :
         api_.call(url_ + "?fields=sheets.properties").value("sheets", json::array())) {
      if (lower(sheet.at("properties").value("title", "")) == lower(address_.worksheet))
        return sheet.at("properties");
    }
    return nullptr;
  };
  if (json found = find(); !found.is_null()) return found;
  try {
    const json request{{"addSheet", {{"properties", {{"title", address_.worksheet}}}}}};
    return api_.call(url_ + ":batchUpdate", {{"requests", json::array({request})}})
        .at("replies")
        .at(0)
        .at("addSheet")
        .at("properties");
  } catch (const std::runtime_error&) {
    if (json found = find(); !found.is_null()) return found;  // another run was quicker
    throw;
  }
}

std::vector<std::string> GoogleSheet::read(const std::string& cells, bool as_column) {
  const json answer = api_.call(url_ + "/values/" + url_encoded(range(cells)) +
                                (as_column ? "?majorDimension=COLUMNS" : ""));
  std::vector<std::string> texts;
  if (!answer.contains("values")) return texts;
  for (const json& value : answer.at("values").at(0))
    texts.push_back(value.is_string() ? value.get<std::string>() : value.dump());
  return texts;
}

std::vector<std::string> GoogleSheet::ensure_headings(const Row& row,
                                                      std::vector<std::string> headings) {
  constexpr int most_rounds = 4;
  for (int round = 0; round < most_rounds; ++round, headings = read("1:1", false)) {
    json missing = headings.empty() ? json::array({run_heading}) : json::array();
    for (const Cell& cell : row.cells) {
      if (place_of(headings, cell.heading) == headings.size())
        missing.push_back(sendable(cell.heading));
    }
    if (missing.empty()) return headings;

    const json properties = worksheet_properties();
    const std::size_t columns = properties.at("gridProperties").at("columnCount");
    if (const std::size_t needed = headings.size() + missing.size(); needed > columns) {
      const json request{{"appendDimension",
                          {{"sheetId", properties.value("sheetId", 0)},
                           {"dimension", "COLUMNS"},
                           {"length", needed - columns}}}};
      api_.call(url_ + ":batchUpdate", {{"requests", json::array({request})}});
    }
    // Read again, so that only one call lies between seeing a column free and claiming it.
    if (read("1:1", false) != headings) continue;
    write(json::array(
        {{{"range", range(cell_name(headings.size(), 0))}, {"values", one_row(missing)}}}));
  }
  throw TemporaryFailure("other runs keep changing the sheet's headings");
}

std::size_t GoogleSheet::ensure_line(const std::string& run) {
  const std::vector<std::string> runs = read("A:A", true);
  if (const std::size_t line = place_of(runs, run); line < runs.size()) return line;
  // The service picks the row, so two runs never get the same one.
  const json answer =
      api_.call(url_ + "/values/" +
                    url_encoded(range(cell_name(0, std::max<std::size_t>(runs.size(), 1) - 1))) +
                    ":append?valueInputOption=RAW&insertDataOption=INSERT_ROWS",
                {{"values", one_row(json::array({sendable(run)}))}});
  const std::string where = answer.at("updates").at("updatedRange");
  return std::stoul(where.substr(where.find_last_not_of("0123456789") + 1)) - 1;
}

void GoogleSheet::write(const json& data) {
  api_.call(url_ + "/values:batchUpdate", {{"valueInputOption", "RAW"}, {"data", data}});
}

std::string GoogleSheet::range(const std::string& cells) const {
  return "'" + escaped(address_.worksheet, "'", '\'') + "'!" + cells;
}

}  // namespace looptap::plugins
