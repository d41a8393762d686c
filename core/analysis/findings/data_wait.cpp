#include "analysis/findings/kinds.hpp"

namespace looptap::analysis {
namespace {

using infer::Share;

struct Wait {
  double ns;
  double step_ns;
};

Wait traced_wait(std::span<const TracedStep> steps) {
  return {median_over(steps, [](const TracedStep& each) { return each.part(Part::data); }),
          median_over(steps, &TracedStep::total)};
}

/// Release 0.1 did not tell data from the rest of the time between steps.
Wait wait_between_steps(const RunData& run) {
  if (const auto steps = run.traced.of_first_rank(); steps.size() >= fewest_steps)
    return traced_wait(steps);
  const auto between = [](const Stretch& each) {
    return each.between_seconds / static_cast<double>(each.steps) * 1e9;
  };
  return {median_stretch(run.stretches, between), median_stretch(run.stretches, stretch_mean)};
}

/// In a short run, the median stretch may be the one with the stall.
bool is_one_stall(const RunData& run) {
  double longest = 0;
  for (const Stretch& each : run.stretches) longest = std::max(longest, each.slowest_seconds);
  return run.seconds[Share::data] - longest < large_share * (run.seconds.total() - longest) &&
         longest > 10 * typical_step(run) / 1e9 && 2 * longest > run.seconds.total();
}

Wait measured_wait(const RunData& run) {
  if (run.traced.has_data_spans) return traced_wait(run.traced.of_first_rank());
  // One long stall is a slow step, and no slow loader.
  const double usual_share = median_stretch(run.stretches, [](const Stretch& each) {
    return each.shares.total() > 0 ? each.shares[Share::data] / each.shares.total() : 1;
  });
  const double step_ns = run.seconds.total() / static_cast<double>(all_steps(run) - 1) * 1e9;
  const bool is_usual = usual_share >= large_share / 2 && !is_one_stall(run);
  return {is_usual ? run.share(Share::data) * step_ns : 0, step_ns};
}

}  // namespace

void find_data_wait(const RunData& run, Findings& findings) {
  constexpr double shortest_wait_ns = 100e3;
  if (all_steps(run) < std::int64_t{fewest_steps}) return;
  const bool is_measured = run.seconds.total() > 0;
  const auto [wait, step] = is_measured ? measured_wait(run) : wait_between_steps(run);
  // A device that has work queued all along loses nothing by the host's wait.
  if (run.traced.device.period_ns > 0 && run.traced.device.busy() >= 1 - large_share) return;
  if (wait < std::max(large_share * step, shortest_wait_ns)) return;
  findings.push_back(
      {Severity::warning,
       "data_wait",
       fmt::format("waiting for data takes {:.0f}% of a step ({} of {})", 100 * wait / step,
                   show_time(wait), show_time(step)),
       is_measured
           ? "Prepare batches ahead, on other threads."
           : "Prepare batches ahead, on other threads. Unless the loop marks its data phase, "
             "all the time between steps counts here.",
       {{"share", wait / step}},
       wait * static_cast<double>(all_steps(run))});
}

}  // namespace looptap::analysis
