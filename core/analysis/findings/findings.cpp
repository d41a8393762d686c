#include "analysis/findings/kinds.hpp"
#include "support/numbers/median.hpp"

namespace looptap::analysis {

double stretch_mean(const Stretch& stretch) {
  return stretch.seconds / static_cast<double>(stretch.steps) * 1e9;
}

double median_stretch(std::span<const Stretch> stretches, double (*measure)(const Stretch&)) {
  std::vector<double> values(stretches.size());
  std::ranges::transform(stretches, values.begin(), measure);
  return median_of(std::move(values));
}

std::int64_t all_steps(const RunData& run) {
  std::int64_t steps = 0;
  for (const Stretch& stretch : run.stretches) steps += stretch.steps;
  return std::max(
      steps, run.traced.active_steps / std::max<std::int64_t>(std::ssize(run.traced.steps), 1));
}

double typical_step(const RunData& run) {
  const double traced = median_over(run.traced.of_first_rank(), &TracedStep::total);
  return traced > 0 ? traced : median_stretch(run.stretches, stretch_mean);
}

std::vector<Finding> find_in(const RunData& run) {
  Findings findings;
  find_memory(run, findings);  // memory that has run out is the cause of the crash that follows
  find_hang(run, findings);
  find_crash(run, findings);
  find_training_faults(run, findings);

  Findings on_speed;
  find_slow_steps(run, on_speed);
  find_data_wait(run, on_speed);
  find_own_code(run, on_speed);
  find_hotspots(run, on_speed);
  find_device_use(run, on_speed);
  find_straggler(run, on_speed);
  find_slowdown(run, on_speed);
  find_cpu_contention(run, on_speed);
  std::ranges::stable_sort(on_speed, std::greater(), &Finding::cost);
  std::ranges::stable_partition(on_speed,
                                [](const Finding& each) { return each.kind != "hotspot"; });
  findings.insert(findings.end(), on_speed.begin(), on_speed.end());

  find_gaps(run, findings);
  find_short_run(run, findings);
  std::ranges::stable_sort(findings, {}, &Finding::severity);
  return findings;
}

const char* verdict_on(const Findings& findings) {
  if (std::ranges::any_of(findings, [](auto& each) { return each.severity != Severity::note; }))
    return "problems";
  return has_kind(findings, "too_few_steps") ? "unknown" : "sound";
}

}  // namespace looptap::analysis
