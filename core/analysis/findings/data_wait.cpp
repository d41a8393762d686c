#include "analysis/findings/kinds.hpp"

namespace looptap::analysis {

void find_data_wait(const RunData& run, Findings& findings) {
  constexpr double shortest_wait_ns = 100e3;
  double wait = median_stretch(run.stretches, [](const Stretch& each) {
    return each.between_seconds / static_cast<double>(each.steps) * 1e9;
  });
  double step = median_stretch(run.stretches, stretch_mean);
  if (const auto steps = run.traced.of_first_rank(); steps.size() >= fewest_steps) {
    wait = median_over(steps, [](const TracedStep& each) { return each.part(Part::data); });
    step = median_over(steps, &TracedStep::total);
  }
  if (wait < std::max(large_share * step, shortest_wait_ns) ||
      all_steps(run) < std::int64_t{fewest_steps})
    return;
  findings.push_back({"data_wait",
                      fmt::format("waiting for data takes {:.0f}% of a step ({} of {})",
                                  100 * wait / step, show_time(wait), show_time(step)),
                      "Prepare batches ahead, on other threads. Unless the loop marks its data "
                      "phase, all the time between steps counts here.",
                      {{"share", wait / step}},
                      wait * static_cast<double>(all_steps(run))});
}

}  // namespace looptap::analysis
