#include "analysis/findings/kinds.hpp"

namespace looptap::analysis {

void find_slowdown(const RunData& run, Findings& findings) {
  constexpr std::size_t fewest_stretches = 30;
  constexpr double factor = 1.5;
  if (run.stretches.size() < fewest_stretches) return;
  const std::span all(run.stretches);
  const double early = median_stretch(all.first(all.size() / 4), stretch_mean);
  const double late = median_stretch(all.last(all.size() / 4), stretch_mean);
  if (late < factor * early || early <= 0) return;
  findings.push_back(
      {Severity::warning,
       "slowdown",
       fmt::format("steps got {} times slower over the run, from {} to {}", rounded(late / early),
                   show_time(early), show_time(late)),
       "`looptap ctl RUN_FOLDER capture` shows a late step, to set beside an early one.",
       {{"ratio", late / early}},
       (late - early) * static_cast<double>(all_steps(run)) / 2});
}

}  // namespace looptap::analysis
