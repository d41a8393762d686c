// The data of a report's page.
#include "analysis/report/changes.hpp"
#include "analysis/report/figures.hpp"
#include "analysis/report/html.hpp"
#include "analysis/report/module_tree.hpp"
#include "analysis/report/parts.hpp"
#include "analysis/report/report.hpp"
#include "support/traces/span_words.hpp"

namespace looptap::analysis {
namespace {

using nlohmann::json;

json loss_names(const RunData& run) {
  json names = json::array();
  for (const auto& [name, series] : run.metrics) {
    if (run.losses.curves.contains(name) || name.ends_with("loss")) names.push_back(name);
  }
  return names;
}

json curves_of(const std::map<std::string, Series>& all, bool from_first) {
  double origin = from_first ? HUGE_VAL : 0;
  for (const auto& [name, series] : all) {
    if (from_first && !series.points().empty())
      origin = std::min(origin, series.points().front().x);
  }
  json curves = json::array();
  for (const auto& [name, series] : all) {
    if (!series.points().empty())
      curves.push_back({{"name", name}, {"points", points_of(series, origin)}});
  }
  return curves;
}

/// steps.jsonl covers all steps, but only in groups. For a short run, traced steps show more.
json step_times(const RunData& run) {
  Series traced;
  for (const TracedStep& step : run.traced.of_first_rank()) {
    traced.add(static_cast<double>(step.batch), step.total());
  }
  return {{"whole", points_of(step_series(run))}, {"traced", points_of(traced)}};
}

json split_by_phase(const RunData& run) {
  constexpr std::size_t most_ranks = 256;
  json ranks = json::array();
  for (const auto& [rank, steps] : run.traced.steps) {
    json parts = json::array();
    for (std::size_t part = 0; part < part_names.size(); ++part) {
      parts.push_back(
          median_over(steps, [&](const TracedStep& step) { return step.parts.at(part); }));
    }
    if (ranks.size() < most_ranks) ranks.push_back({{"rank", rank}, {"parts", parts}});
  }
  return {{"names", part_names}, {"ranks", ranks}};
}

json sampled_stacks(const Samples::Stacks& samples) {
  json stacks = json::array();
  for (const auto& [names, seconds] : samples) stacks.push_back({seconds, names});
  return stacks;
}

json rules_of(const Judgement& judgement) {
  json rows = json::array();
  for (const RuleState& rule : judgement.rules)
    rows.push_back({rule.id, rule.group, rule.state, rule.why_not_seen});
  return rows;
}

std::string shortened(const std::string& name) {
  constexpr std::size_t longest = 200;
  return name.size() > longest ? name.substr(0, longest) + "..." : name;
}

json rows_of(const SpanTable& table) {
  json rows = json::array();
  for (const auto& [name, row] : table) {
    if (row.total.count() == 0) continue;
    rows.push_back({shortened(name), row.total.count(), row.total.total(), row.self.total(),
                    std::llround(row.total.quantile(0.5)), std::llround(row.total.quantile(0.95)),
                    row.device_ns});
  }
  return rows;
}

json timeline_of(const Traced& traced) {
  std::map<const std::string*, std::size_t> places;
  json names = json::array();
  json excerpts = json::array();
  const auto add = [&](const Excerpt& excerpt) {
    if (excerpt.spans.empty()) return;
    const std::int64_t origin =
        std::ranges::min(excerpt.spans, {}, &Excerpt::Span::begin_ns).begin_ns;
    std::map<std::pair<std::int64_t, bool>, json> tracks;
    for (const Excerpt::Span& span : excerpt.spans) {
      if (places.emplace(span.name, names.size()).second) names.push_back(shortened(*span.name));
      tracks[{span.thread, span.is_operator}].push_back(
          {span.begin_ns - origin, span.duration_ns, places[span.name]});
    }
    json listed = json::array();
    for (auto& [track, spans] : tracks) {
      listed.push_back({{"name", shortened(excerpt.threads.at(track.first)) +
                                     (track.second ? ": operators" : "")},
                        {"spans", std::move(spans)}});
    }
    excerpts.push_back({{"rank", excerpt.rank},
                        {"first", excerpt.first_step},
                        {"last", excerpt.last_step},
                        {"step", excerpt.step_ns},
                        {"tracks", std::move(listed)}});
  };
  add(traced.first_steps);
  std::ranges::for_each(traced.slowest_steps, add);
  return {{"names", std::move(names)}, {"excerpts", std::move(excerpts)}};
}

json changes_of(const RunData& before, const RunData& after) {
  json rows = json::array();
  for (const Change& each : changes_between(before, after)) {
    rows.push_back({shortened(each.name), brief(each.before_ns), brief(each.after_ns),
                    brief(each.after_ns - each.before_ns)});
  }
  return {{"baseline", before.folder.filename().string()}, {"rows", rows}};
}

}  // namespace

std::string Report::html() const {
  constexpr std::size_t longest_config = 200'000;
  const Traced& traced = run_.traced;
  json data{{"name", run_.folder.filename().string()},
            {"findings", findings_to_json(judgement_.findings)},
            {"verdict", verdict_in_words(judgement_)},
            {"coverage", coverage_in_words(judgement_)},
            {"rules", rules_of(judgement_)},
            {"losses", loss_names(run_)},
            {"moduleTree", module_tree(run_)},
            {"usualStep", traced.in_usual_step(traced.usual_ns)},
            {"time", time_in_words(run_)},
            {"speedUps", speed_ups_in_words(run_)},
            {"noun", is_inference(run_) ? "call" : "step"},
            {"steps", all_steps(run_)},
            {"tracedSteps", traced_in_words(run_)},
            {"turns", run_.models.from_step},
            {"stepTimes", step_times(run_)},
            {"shares", shares_of(run_)},
            {"samples", sampled_stacks(run_.samples.loop)},
            {"threads", sampled_stacks(run_.samples.threads)},
            {"memory", memory_of(run_)},
            {"phases", split_by_phase(run_)},
            {"timeline", timeline_of(traced)},
            {"spans", rows_of(traced.spans)},
            {"modules", rows_of(traced.modules)},
            {"operators", rows_of(traced.operators)},
            {"changes", baseline_ ? changes_of(*baseline_, run_) : json()},
            {"metrics", curves_of(run_.metrics, false)},
            {"counters", curves_of(traced.counters, true)},
            {"nan", run_.nan_reports},
            {"statuses", run_.statuses},
            {"config", redactor_.config().substr(0, longest_config)},
            {"traced",
             {{"events", traced.events},
              {"steps", traced.active_steps},
              {"dropped", traced.dropped},
              {"callbacks", traced.callback_ns}}}};
  redactor_.redact(data);
  return html_page(
      data, {"elements.js", "charts.js", "timeline.js", "memory.js", "modules.js", "sections.js"});
}

}  // namespace looptap::analysis
