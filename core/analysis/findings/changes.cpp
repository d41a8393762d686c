#include "analysis/findings/findings.hpp"
#include "analysis/findings/words.hpp"

namespace looptap::analysis {
namespace {

void add_typical_times(const RunData& run, double Change::* side,
                       std::map<std::string, Change>& changes) {
  const auto steps = static_cast<double>(run.traced.active_steps);
  for (const SpanTable* table : {&run.traced.spans, &run.traced.modules}) {
    for (const auto& [name, row] : *table) {
      const auto calls = static_cast<double>(row.self.count());
      if (calls == 0 || name.starts_with("event/epoch") || name.starts_with("event/fit")) continue;
      changes[name].name = name;
      changes[name].*side =
          row.self.quantile(0.5) * calls / steps;  // the median ignores a single stall
    }
  }
}

}  // namespace

std::vector<Change> changes_between(const RunData& before, const RunData& after) {
  if (before.traced.active_steps == 0 || after.traced.active_steps == 0) return {};
  std::map<std::string, Change> by_name;
  add_typical_times(before, &Change::before_ns, by_name);
  add_typical_times(after, &Change::after_ns, by_name);
  std::vector<Change> changes;
  changes.reserve(by_name.size());
  for (auto& [name, change] : by_name) changes.push_back(std::move(change));
  std::ranges::stable_sort(changes, {},
                           [](const Change& each) { return each.before_ns - each.after_ns; });
  return changes;
}

std::vector<Finding> find_between(const RunData& before, const RunData& after) {
  constexpr double clear_growth = 1.15;
  constexpr double least_share = 0.05;
  constexpr double least_ns = 50e3;
  constexpr std::size_t most = 5;
  const double old_step = typical_step(before);
  const double new_step = typical_step(after);
  const auto is_slower = [&](double old_ns, double new_ns) {
    return new_ns > clear_growth * old_ns &&
           new_ns - old_ns > std::max(least_share * old_step, least_ns);
  };
  std::vector<Finding> findings;
  if (old_step > 0 && is_slower(old_step, new_step)) {
    findings.push_back(
        {"slower_step",
         fmt::format("a step got {:.0f}% slower, from {} to {}", 100 * ((new_step / old_step) - 1),
                     show_time(old_step), show_time(new_step)),
         "",
         {{"ratio", new_step / old_step}}});
  }
  for (const Change& change : changes_between(before, after)) {
    if (findings.size() > most || !is_slower(change.before_ns, change.after_ns)) continue;
    findings.push_back(
        {"slower_span",
         fmt::format("{} got slower, from {} to {} a step", span_in_words(change.name),
                     show_time(change.before_ns), show_time(change.after_ns)),
         "",
         {{"span", change.name},
          {"before_seconds", change.before_ns / 1e9},
          {"after_seconds", change.after_ns / 1e9}}});
  }
  return findings;
}

}  // namespace looptap::analysis
