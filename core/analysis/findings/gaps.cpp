#include <fmt/ranges.h>

#include "analysis/findings/kinds.hpp"

namespace looptap::analysis {

void find_gaps(const RunData& run, Findings& findings) {
  std::vector<std::int64_t> dead;
  std::int64_t step = 0;
  for (const nlohmann::json& status : run.statuses) {
    if (status.at("state") != "dead") continue;
    dead.push_back(status.at("rank"));
    step = status.at("step");
  }
  if (!dead.empty()) {
    findings.push_back(
        {"dead",
         fmt::format(
             "{} died without closing its run, after step {} or later",
             run.statuses.size() > 1 ? fmt::format("rank {}", fmt::join(dead, ", ")) : "the job",
             with_commas(step)),
         "",
         {{"ranks", dead}}});
  }
  if (run.traced.dropped > 0) {
    findings.push_back({"dropped",
                        fmt::format("{} records were dropped, so the traces have gaps",
                                    with_commas(run.traced.dropped)),
                        "Record fewer steps, or raise the handler's queue_size.",
                        {{"records", run.traced.dropped}}});
  }
  for (const std::string& why : run.traced.unreadable)
    findings.push_back({"unreadable", printable(why), "", nlohmann::json::object()});
}

}  // namespace looptap::analysis
