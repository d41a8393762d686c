#include "analysis/findings/kinds.hpp"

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
  find_memory(run, findings);
  find_slow_steps(run, findings);
  find_data_wait(run, findings);
  find_own_code(run, findings);
  find_device_use(run, findings);
  find_straggler(run, findings);
  find_slowdown(run, findings);
  std::ranges::stable_sort(findings, std::greater(), &Finding::cost);
  if (!run.nan_reports.empty()) {
    const nlohmann::json& first = run.nan_reports.front();
    findings.insert(findings.begin(),
                    {"nan", printable(first.at("message").get<std::string>()), "", first});
  }
  Findings endings;
  find_hang(run, endings);
  find_crash(run, endings);
  // Memory that has run out is the cause of the crash that follows.
  const auto first_other = std::ranges::find_if(
      findings, [](const Finding& each) { return each.kind != "out_of_memory"; });
  findings.insert(first_other, endings.begin(), endings.end());
  find_gaps(run, findings);
  return findings;
}

}  // namespace looptap::analysis
