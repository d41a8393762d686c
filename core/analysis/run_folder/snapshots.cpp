#include "analysis/run_folder/snapshots.hpp"

#include <charconv>
#include <fstream>
#include <looptap/plugin/files/names.hpp>

#include "support/text/shallow_json.hpp"

namespace looptap::analysis {

void read_snapshots(const std::filesystem::path& folder, const std::string& stem,
                    const RunStart& began,
                    const std::function<void(std::int64_t rank, nlohmann::json&)>& use) {
  const std::string start = stem + ".rank";
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    std::int64_t rank = 0;
    if (name.starts_with(start))
      std::from_chars(name.data() + start.size(), name.data() + name.size(), rank);
    if (name != stem + rank_suffix(rank) + ".json") continue;
    try {
      std::ifstream stream(entry.path());
      nlohmann::json whole =
          parse_shallow_json(std::string(std::istreambuf_iterator<char>(stream), {}));
      if (whole.at("version") == 1 && whole.at("started") >= began(rank)) use(rank, whole);
    } catch (const std::exception&) {
      continue;
    }
  }
}

}  // namespace looptap::analysis
