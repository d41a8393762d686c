#include "analysis/findings/kinds.hpp"

namespace looptap::analysis {
namespace {

/// The phase in which the slow rank loses most time against the quick one, waits apart.
std::size_t phase_behind(const std::vector<TracedStep>& slow,
                         const std::vector<TracedStep>& quick) {
  std::array<double, part_names.size()> behind{};
  for (std::size_t part = 0; part < behind.size(); ++part) {
    const auto time = [&](const TracedStep& step) { return step.parts.at(part); };
    if (static_cast<Part>(part) != Part::communication)
      behind.at(part) = median_over(slow, time) - median_over(quick, time);
  }
  return std::ranges::max_element(behind) - behind.begin();
}

}  // namespace

void find_straggler(const RunData& run, Findings& findings) {
  constexpr double shortest_lag_ns = 1e6;
  std::vector<std::pair<double, std::int64_t>> waits;  // the straggler waits least
  for (const auto& [rank, steps] : run.traced.steps) {
    if (steps.size() < fewest_steps) continue;
    waits.emplace_back(
        median_over(steps, [](const TracedStep& step) { return step.part(Part::communication); }),
        rank);
  }
  if (waits.size() < 2) return;
  std::ranges::sort(waits);
  const auto [least_wait, slow] = waits.front();
  const auto [usual_wait, quick] = waits[waits.size() / 2];
  const double lag = usual_wait - least_wait;
  const double step = median_over(run.traced.steps.at(quick), &TracedStep::total);
  if (lag < std::max(large_share * step, shortest_lag_ns)) return;

  const std::size_t part = phase_behind(run.traced.steps.at(slow), run.traced.steps.at(quick));
  std::map<std::string, int> heaviest;
  for (const TracedStep& each : run.traced.steps.at(slow)) {
    if (each.heaviest_span != nullptr) ++heaviest[*each.heaviest_span];
  }
  const std::string span = heaviest.empty()
                               ? "event/batch"
                               : std::ranges::max_element(heaviest, {}, [](const auto& each) {
                                   return each.second;
                                 })->first;
  const std::string where = static_cast<Part>(part) == Part::other
                                ? span_in_words(span)
                                : fmt::format("the {} phase", part_names.at(part));
  findings.push_back(
      {Severity::warning,
       "straggler",
       fmt::format("the other ranks wait for rank {}, {} a step ({:.0f}%); it is slower in {}",
                   slow, show_time(lag), 100 * lag / step, where),
       "",
       {{"rank", slow}, {"phase", part_names.at(part)}, {"span", span}, {"seconds", lag / 1e9}},
       lag * static_cast<double>(all_steps(run))});
}

}  // namespace looptap::analysis
