#include "analysis/comparison/step_time.hpp"

#include "analysis/run_folder/run_data.hpp"

namespace looptap::analysis {
namespace {

/// Two runs of one program differ by about this much, for the layout of their memory.
constexpr double least_uncertainty = 0.015;
/// The mean of their computing differs by up to this much, for load that a guest cannot see.
constexpr double drift = 0.12;
constexpr double drift_if_load_is_unknown = 0.5;
constexpr double most_explained = 0.95;

double mean_of_warm_steps(const RunData& run) {
  double seconds = 0;
  double steps = 0;
  for (const Stretch& each : run.stretches) {
    const bool has_cold_start = each.begins_attempt && each.slowest_step == each.first_step;
    seconds += each.seconds - (has_cold_start ? each.slowest_seconds : 0);
    steps += static_cast<double>(each.steps - (has_cold_start ? 1 : 0));
  }
  return steps > 0 ? seconds / steps * 1e9 : typical_step(run);
}

void add_load(const RunData& run, StepTime& step) {
  StepTime sum{.uncertainty = {}, .running = 0};
  double others = 0;
  double seconds = 0;
  for (const Stretch& each : run.stretches) {
    if (!each.load) continue;
    seconds += each.seconds;
    sum.running += each.seconds * each.load->running;
    // The program's threads may also wait for each other's cores, which is its own doing.
    sum.waiting += each.seconds * std::min(each.load->waiting, each.load->others);
    sum.most_waiting += each.seconds * std::min(each.load->all_waiting, each.load->others);
    others += each.seconds * each.load->others / std::max(each.load->cores, 1);
  }
  if (seconds <= 0) return;
  step.running = sum.running / seconds;
  step.waiting = std::min(sum.waiting / seconds, most_explained);
  step.most_waiting = std::min(sum.most_waiting / seconds, most_explained);
  step.others = others / seconds;
}

/// By how much the same computing may have taken longer in `after`, since cores share their caches,
/// their memory, and often their arithmetic units.
double slowing_by_neighbours(const StepTime& before, const StepTime& after) {
  const double more_busy = after.others.value_or(0) - before.others.value_or(0);
  return std::clamp(2 * more_busy, 0.0, 1.0);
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
  const double mean = mean_of_warm_steps(run);
  if (mean <= 0) return std::nullopt;
  const std::vector<double> all = measurements(run, by_blocks);
  StepTime step{mean, std::nullopt, mean};
  add_load(run, step);
  if (all.empty() || (all.size() < fewest && !by_blocks)) return step;
  step.ns = all.front() * 1e9;
  if (all.size() < fewest) return step;
  // If the next quickest are far behind, the run may never have had the machine to itself.
  const double spread = (all[fewest - 1] / all.front()) - 1;
  // Even the quickest steps may have waited, but for no more than their part of the mean's waits.
  const double least_ns = std::min(step.ns, mean * (1 - step.most_waiting));
  step.uncertainty = std::hypot(spread, least_uncertainty) + (step.ns / least_ns) - 1;
  return step;
}

StepChange change_between(const StepTime& before, const StepTime& after) {
  const double ratio = after.ns / before.ns;
  if (!before.uncertainty || !after.uncertainty) return {ratio - 1};
  const double margin = 1 + std::hypot(*before.uncertainty, *after.uncertainty);
  const auto with_neighbours = [&](const StepTime& other, const StepTime& own) {
    return margin * (1 + (own.running / (1 - own.waiting) * slowing_by_neighbours(other, own)));
  };
  return {ratio - 1, (ratio / with_neighbours(before, after)) - 1,
          (ratio * with_neighbours(after, before)) - 1};
}

double least_change_of_mean(const StepTime& before, const StepTime& after) {
  const double slowing =
      after.others ? drift + slowing_by_neighbours(before, after) : drift_if_load_is_unknown;
  const double unexplained = 1 - after.most_waiting;
  const double computing = std::min(after.running, unexplained);
  const double least_ns = after.mean_ns * (unexplained - computing + (computing / (1 + slowing)));
  const double most_ns = before.mean_ns * (1 - before.waiting) * (1 + least_uncertainty);
  return (least_ns / most_ns) - 1;
}

}  // namespace looptap::analysis
