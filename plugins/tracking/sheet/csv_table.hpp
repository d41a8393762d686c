// A CSV file of runs, in whichever form a spreadsheet has saved it. It is written back in that
// form.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace looptap::plugins {

struct CsvLine {
  std::vector<std::string> fields;
  /// Without its line break. Reset it after changing a field.
  std::optional<std::string> as_read{};

  bool is_empty() const;
};

struct CsvTable {
  /// Throws std::runtime_error, with a reason that can follow "since".
  static CsvTable parse(std::string_view text);
  std::string text() const;

  std::string preamble;        // a byte order mark, a "sep=" line, a title
  std::vector<CsvLine> lines;  // the headings first, one of which is run_heading in some case
  char separator = ',';
  std::string line_break = "\n";
};

}  // namespace looptap::plugins
