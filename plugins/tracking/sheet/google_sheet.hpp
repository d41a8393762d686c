// One worksheet of a Google spreadsheet, which other runs and people edit too.
#pragma once

#include <map>

#include "tracking/sheet/google_api.hpp"
#include "tracking/sheet/row.hpp"

namespace looptap::plugins {

class GoogleSheet {
 public:
  struct Address {
    std::string title;
    std::string worksheet;
    std::optional<std::string> api_url;  // in place of both of Google's hosts
  };

  GoogleSheet(Address address, ServiceAccount account, Deadline& deadline)
      : address_(std::move(address)), api_(std::move(account), deadline), deadline_(deadline) {}

  /// Retries with back-off, and then throws.
  void update(const Row& row);

 private:
  void try_update(const Row& row);
  std::string find_spreadsheet();
  /// Makes the worksheet if need be.
  nlohmann::json worksheet_properties();
  std::vector<std::string> read(const std::string& cells, bool as_column);
  std::vector<std::string> ensure_headings(const Row& row, std::vector<std::string> headings);
  std::size_t ensure_line(const std::string& run);
  void write(const nlohmann::json& data);
  std::string range(const std::string& cells) const;

  Address address_;
  GoogleApi api_;
  Deadline& deadline_;
  std::string url_;  // the spreadsheet's
  bool has_worksheet_ = false;
  std::size_t headings_seen_ = 0;
  std::map<std::size_t, std::string> written_;  // the heading of each column that it has written in
};

}  // namespace looptap::plugins
