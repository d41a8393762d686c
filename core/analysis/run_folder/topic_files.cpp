#include "analysis/run_folder/topic_files.hpp"

#include <fstream>

#include "base/failure_text.hpp"
#include "support/files/numbered_files.hpp"
#include "support/text/shallow_json.hpp"

namespace looptap::analysis {

using nlohmann::json;

void for_each_line(const std::filesystem::path& file, const std::function<void(const json&)>& use) {
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);)
    base::failure_of([&] { use(parse_shallow_json(line)); });
}

std::multimap<std::int64_t, std::filesystem::path> topic_files(const std::filesystem::path& folder,
                                                               const std::string& topic) {
  std::multimap<std::int64_t, std::filesystem::path> files;
  for (const char* extension : {".json", ".jsonl"}) {
    files.emplace(0, folder / (topic + extension));
    files.merge(numbered_files(folder, topic + ".rank", extension));
  }
  std::error_code missing;
  std::erase_if(files, [&](const auto& each) { return !is_regular_file(each.second, missing); });
  return files;
}

void read_topic_files(const std::filesystem::path& folder, const std::string& topic,
                      const RunStart& began, const std::function<bool(json&)>& use) {
  for (const auto& [rank, file] : topic_files(folder, topic)) {
    std::ifstream stream(file);
    for (std::string text; std::getline(stream, text, file.extension() == ".json" ? '\0' : '\n');) {
      json fact;
      if (base::failure_of([&] { fact = parse_shallow_json(text); }) != nullptr) continue;
      if (fact.is_object()) {
        const json& time = fact.contains("started") ? fact["started"] : fact.value("time", json());
        if (time.is_number() && time < began(rank)) continue;
        fact["rank"] = rank;
      }
      if (!use(fact)) return;
    }
  }
}

void read_snapshots(const std::filesystem::path& folder, const std::string& topic,
                    const RunStart& began,
                    const std::function<void(std::int64_t rank, json&)>& use) {
  read_topic_files(folder, topic, began, [&](json& whole) {
    base::failure_of([&] {
      if (whole.at("version") == 1) use(whole.at("rank"), whole);
    });
    return true;
  });
}

}  // namespace looptap::analysis
