#include "analysis/run_folder/endings.hpp"

#include <looptap/plugin/files/names.hpp>

#include "formats/control/control_files.hpp"
#include "stacks/crashes.hpp"
#include "support/stacks/places.hpp"

namespace looptap::analysis {
namespace {

using nlohmann::json;

/// Null unless all is there that the findings will read.
json read_hang_file(const std::filesystem::path& file) {
  try {
    json hang = formats::ControlFiles::read(file).value_or(json());
    step_in_words(hang);
    threads_in_words(hang.at("threads"));
    static_cast<void>(hang.at("threads").at(0).at("is_in_collective").get<bool>());
    static_cast<void>(hang.at("seconds").get<double>());
    static_cast<void>(hang.at("outcome").get<std::string>());
    return hang.at("version") == 1 ? hang : json();
  } catch (const std::exception&) {
    return {};
  }
}

}  // namespace

bool is_of_last_attempt(const RunData& run, std::int64_t rank, const json& facts) {
  return std::ranges::any_of(run.statuses, [&](const json& status) {
    return status.at("rank") == rank && facts.contains("started_ns") &&
           status.value("started_ns", json()) == facts.at("started_ns");
  });
}

std::string_view ending_of(const RunData& run) {
  bool is_stopped = false;
  for (const json& status : run.statuses) {
    const auto crash = run.crashes.find(status.at("rank"));
    if (crash != run.crashes.end() && is_of_last_attempt(run, crash->first, crash->second)) {
      if (crash->second.at("is_fault") == true || crash->second.at("signal") == "") return "failed";
      is_stopped = true;
    } else if (status.at("state") == "dead" || status.value("is_unfinished", json()) == true) {
      return "failed";
    }
  }
  if (is_stopped) return "stopped";
  return !run.statuses.empty() && run.statuses.front().at("state") == "running" ? "running"
                                                                                : "finished";
}

std::optional<formats::Flight> read_endings(RunData& run) {
  std::optional<formats::Flight> first;
  for (const json& status : run.statuses) {
    const std::int64_t rank = status.at("rank");
    if (json hang = read_hang_file(run.folder / ("hang" + rank_suffix(rank) + ".json"));
        is_of_last_attempt(run, rank, hang))
      run.hangs[rank] = std::move(hang);
    std::string problem;
    std::optional<stacks::Recovered> recovered =
        status.at("state") != "running" ? stacks::recover_crash(run.folder, rank, &problem)
                                        : std::nullopt;
    if (!problem.empty()) run.unreadable.push_back(problem);
    json crash = recovered ? recovered->crash : stacks::read_crash_file(run.folder, rank);
    if (recovered && rank == 0 && is_of_last_attempt(run, rank, crash))
      first.emplace(std::move(recovered->flight));
    if (!crash.is_null()) run.crashes[rank] = std::move(crash);
  }
  return first;
}

}  // namespace looptap::analysis
