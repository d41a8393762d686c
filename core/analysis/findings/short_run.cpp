// A run that must not read as sound, although nothing else was found in it.
#include "analysis/findings/kinds.hpp"

namespace looptap::analysis {

void find_short_run(const RunData& run, Findings& findings) {
  constexpr std::int64_t steps_to_judge = 20;
  if (std::ranges::count(findings, Severity::error, &Finding::severity) > 0) return;
  for (const nlohmann::json& status : run.statuses) {
    if (status.value("is_unfinished", nlohmann::json()) != true || has_kind(findings, "crash"))
      continue;
    const std::int64_t step = status.at("step");
    findings.insert(
        findings.begin(),
        {Severity::error,
         "unfinished",
         fmt::format(
             "{} was left by an exception or by exit(), after {} steps",
             run.statuses.size() > 1 ? "the loop of rank " + status.at("rank").dump() : "the loop",
             with_commas(step)),
         "The program's own output should say why.",
         {{"step", step}, {"rank", status.at("rank")}}});
    return;
  }
  const std::int64_t steps = all_steps(run);
  if (steps >= steps_to_judge) return;
  findings.push_back(
      {Severity::note,
       "too_few_steps",
       steps == 0 ? "the run has made no steps"
                  : fmt::format("the run has made {} step{}, too few to tell that it is sound",
                                steps, steps == 1 ? "" : "s"),
       "",
       {{"steps", steps}}});
}

}  // namespace looptap::analysis
