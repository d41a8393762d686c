#include "analysis/run_folder/memory_files.hpp"

#include "analysis/run_folder/topic_files.hpp"
#include "support/text/memory_words.hpp"

namespace looptap::analysis {
namespace {

using nlohmann::json;

void check_rows(const json& rows) {
  for (const json& row : rows) {
    static_cast<void>(row.at(0).get<double>());
    static_cast<void>(row.at(1).get<std::array<double, 5>>());
  }
}

/// Throws unless all is there that the report will read.
void check_memory(const json& whole) {
  for (const json& device : whole.at("devices")) {
    for (const json* part : {&device, &device.at("peak")}) {
      holders_in_words(part->at("holders"), SIZE_MAX);
      static_cast<void>(part->at("kinds").get<std::map<std::string, double>>());
      static_cast<void>(part->at("bytes").get<double>());
    }
    static_cast<void>(device.at("reserved").get<double>());
    static_cast<void>(device.at("peak").at("step").get<std::int64_t>());
    static_cast<void>(device.at("peak").at("phase").get<std::string>());
  }
  static_cast<void>(whole.at("devices").at(whole.at("main_device").get<std::string>()));
  for (const char* key : {"free", "limit"})
    static_cast<void>(whole.at("process").at(key).get<double>());
  static_cast<void>(whole.at("process").at("limit_of").get<std::string>());
  check_rows(whole.at("run"));
  for (const json& row : whole.at("run")) static_cast<void>(row.at(2).get<double>());
  if (!whole.at("step").is_null()) check_rows(whole.at("step").at("rows"));
}

}  // namespace

std::map<std::int64_t, json> read_memory_files(const std::filesystem::path& folder,
                                               const std::function<double(std::int64_t)>& began) {
  std::map<std::int64_t, json> files;
  read_snapshots(folder, "memory", began, [&](std::int64_t rank, json& whole) {
    check_memory(whole);
    files[rank] = std::move(whole);
  });
  return files;
}

}  // namespace looptap::analysis
