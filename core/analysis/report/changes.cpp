#include "analysis/report/changes.hpp"

#include "support/traces/span_words.hpp"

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
  const auto is_clear = [&](double old_ns, double new_ns) {
    const auto [less, more] = std::minmax(old_ns, new_ns);
    return more > clear_growth * less && more - less > std::max(least_share * old_step, least_ns);
  };
  const auto change = [](const char* of, double old_ns, double new_ns, const std::string& what,
                         const std::string& by, nlohmann::json facts) {
    const std::string way = new_ns > old_ns ? "slower" : "faster";
    return Finding{new_ns > old_ns ? Severity::warning : Severity::note, way + "_" + of,
                   fmt::format("{} got {}{}, from {} to {}{}", what, by, way, show_time(old_ns),
                               show_time(new_ns), by.empty() ? " a step" : ""),
                   "", std::move(facts)};
  };
  std::vector<Finding> findings;
  if (old_step > 0 && new_step > 0 && is_clear(old_step, new_step)) {
    const double ratio = new_step / old_step;
    findings.push_back(change("step", old_step, new_step, "the median step",
                              fmt::format("{:.0f}% ", 100 * std::abs(ratio - 1)),
                              {{"ratio", ratio}}));
  }
  std::vector<Change> changes = changes_between(before, after);
  std::ranges::stable_sort(changes, std::greater(), [](const Change& each) {
    return std::abs(each.after_ns - each.before_ns);
  });
  for (const auto& [name, old_ns, new_ns] : changes) {
    if (findings.size() > most || !is_clear(old_ns, new_ns)) continue;
    findings.push_back(change(
        "span", old_ns, new_ns, span_in_words(name), "",
        {{"span", name}, {"before_seconds", old_ns / 1e9}, {"after_seconds", new_ns / 1e9}}));
  }
  return findings;
}

}  // namespace looptap::analysis
