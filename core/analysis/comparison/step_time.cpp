#include "analysis/comparison/step_time.hpp"

#include "analysis/findings/findings.hpp"

namespace looptap::analysis {
namespace {

/// Two runs of one program differ by about this much, for the layout of their memory.
constexpr double least_uncertainty = 0.015;

double mean_step(const RunData& run) {
  double seconds = 0;
  double steps = 0;
  for (const Stretch& each : run.stretches) {
    const bool has_cold_start = each.begins_attempt && each.slowest_step == each.first_step;
    seconds += each.seconds - (has_cold_start ? each.slowest_seconds : 0);
    steps += static_cast<double>(each.steps - (has_cold_start ? 1 : 0));
  }
  return steps > 0 ? seconds / steps * 1e9 : typical_step(run);
}

/// In seconds, the lowest first.
std::vector<double> measurements(const RunData& run, bool by_blocks) {
  std::vector<double> all;
  for (const Stretch& each : run.stretches) {
    if (by_blocks) all.insert(all.end(), each.quickest.begin(), each.quickest.end());
    if (!by_blocks) all.push_back(each.seconds / static_cast<double>(each.steps));
  }
  std::erase_if(all, [](double seconds) { return seconds <= 0; });
  std::ranges::sort(all);
  return all;
}

}  // namespace

bool has_blocks(const RunData& run) { return !measurements(run, true).empty(); }

std::optional<StepTime> step_time_of(const RunData& run, bool by_blocks) {
  constexpr std::size_t fewest = 3;
  const double mean = mean_step(run);
  if (mean <= 0) return std::nullopt;
  const std::vector<double> all = measurements(run, by_blocks);
  if (all.empty() || (all.size() < fewest && !by_blocks)) return StepTime{mean, std::nullopt, mean};
  if (all.size() < fewest) return StepTime{all.front() * 1e9, std::nullopt, mean};
  // If the next quickest are far behind, the run may never have had the machine to itself.
  const double spread = (all[fewest - 1] / all.front()) - 1;
  return StepTime{all.front() * 1e9, std::hypot(spread, least_uncertainty), mean};
}

StepChange change_between(const StepTime& before, const StepTime& after) {
  const double ratio = after.ns / before.ns;
  if (!before.uncertainty || !after.uncertainty) return {ratio - 1};
  const double margin = 1 + std::hypot(*before.uncertainty, *after.uncertainty);
  return {ratio - 1, (ratio / margin) - 1, (ratio * margin) - 1};
}

}  // namespace looptap::analysis
