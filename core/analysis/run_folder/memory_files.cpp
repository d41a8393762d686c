#include "analysis/run_folder/memory_files.hpp"

#include <charconv>
#include <fstream>
#include <looptap/plugin/files/names.hpp>

#include "base/json_limits.hpp"
#include "common/memory_words.hpp"

namespace looptap::analysis {
namespace {

using nlohmann::json;

void check_rows(const json& rows) {
  for (const json& row : rows) {
    static_cast<void>(row.at(0).get<double>());
    static_cast<void>(row.at(1).get<std::array<double, 5>>());
  }
}

/// Throws unless all is there that the findings and the page will read.
void check_memory(const json& whole) {
  for (const json& device : whole.at("devices")) {
    for (const json* part : {&device, &device.at("peak")}) {
      plugins::holders_in_words(part->at("holders"), SIZE_MAX);
      static_cast<void>(part->at("kinds").get<std::map<std::string, double>>());
      static_cast<void>(part->at("bytes").get<double>());
    }
    static_cast<void>(device.at("reserved").get<double>());
    static_cast<void>(device.at("peak").at("step").get<std::int64_t>());
    static_cast<void>(device.at("peak").at("phase").get<std::string>());
  }
  static_cast<void>(whole.at("devices").at(whole.at("main_device").get<std::string>()));
  for (const json& growth : whole.at("growth")) {
    plugins::growth_in_words(growth);
    plugins::advice_on_growth(growth);
  }
  if (!whole.at("failure").is_null()) plugins::failure_in_words(whole.at("failure"));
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
  constexpr std::string_view start = "memory.rank";
  std::map<std::int64_t, json> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    std::int64_t rank = 0;
    if (name.starts_with(start))
      std::from_chars(name.data() + start.size(), name.data() + name.size(), rank);
    if (name != "memory" + rank_suffix(rank) + ".json") continue;
    try {
      std::ifstream stream(entry.path());
      json whole =
          base::parse_shallow_json(std::string(std::istreambuf_iterator<char>(stream), {}));
      check_memory(whole);
      if (whole.at("version") == 1 && whole.at("started") >= began(rank))
        files[rank] = std::move(whole);
    } catch (const std::exception&) {
      continue;
    }
  }
  return files;
}

}  // namespace looptap::analysis
