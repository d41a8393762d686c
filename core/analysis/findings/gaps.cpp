#include <fmt/ranges.h>

#include "analysis/findings/kinds.hpp"
#include "analysis/run_folder/endings.hpp"

namespace looptap::analysis {

void find_gaps(const RunData& run, Findings& findings) {
  std::vector<std::int64_t> dead;
  std::int64_t step = 0;
  for (const nlohmann::json& status : run.statuses) {
    const auto crash = run.crashes.find(status.at("rank"));
    const bool is_explained =
        crash != run.crashes.end() && is_of_last_attempt(run, crash->first, crash->second);
    if (status.at("state") != "dead" || is_explained) continue;
    dead.push_back(status.at("rank"));
    step = status.at("step");
  }
  if (!dead.empty()) {
    findings.push_back(
        {Severity::error,
         "dead",
         fmt::format(
             "{} died without closing its run, after step {} or later",
             run.statuses.size() > 1 ? fmt::format("rank {}", fmt::join(dead, ", ")) : "the job",
             with_commas(step)),
         "",
         {{"ranks", dead}}});
  }
  for (const nlohmann::json& status : run.statuses) {
    for (const nlohmann::json& gap : status.value("gaps", nlohmann::json::array())) {
      // Records that were dropped from windows which were saved have their own finding, below.
      if (status.at("dropped_windows") == 0 && run.traced.dropped > 0) continue;
      findings.push_back(
          {Severity::warning,
           "gap",
           "the traces have a gap: " + printable(gap.get<std::string>()),
           "",
           {{"rank", status.at("rank")}, {"windows", status.at("dropped_windows")}}});
    }
  }
  if (run.has_earlier_run) {
    findings.push_back({Severity::note, "earlier_run",
                        "the folder also holds an earlier run, which this one did not resume; the "
                        "report leaves it out",
                        "", nlohmann::json::object()});
  }
  if (run.traced.dropped > 0) {
    findings.push_back({Severity::warning,
                        "dropped",
                        fmt::format("{} records were dropped, so the traces have gaps",
                                    with_commas(run.traced.dropped)),
                        "Record fewer steps, or raise the handler's queue_size.",
                        {{"records", run.traced.dropped}}});
  }
  for (const auto* reasons : {&run.traced.unreadable, &run.unreadable}) {
    for (const std::string& why : *reasons)
      findings.push_back(
          {Severity::warning, "unreadable", printable(why), "", nlohmann::json::object()});
  }
}

}  // namespace looptap::analysis
