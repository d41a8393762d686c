#include "analysis/report/report.hpp"

#include "analysis/findings/words.hpp"
#include "common/memory_words.hpp"

namespace looptap::analysis {
namespace {

using nlohmann::json;

/// Rounds to seven digits, to keep the page small.
double brief(double value) {
  if (value == 0) return 0;
  const double scale = std::pow(10, 6 - std::floor(std::log10(std::abs(value))));
  return std::isfinite(scale) ? std::round(value * scale) / scale : value;
}

json points_of(const Series& series, double origin = 0) {
  json points = json::array();
  for (const Series::Point& at : series.points())
    points.push_back({at.x - origin, brief(at.sum / at.count), brief(at.min), brief(at.max)});
  return points;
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
  Series whole;
  for (const Stretch& each : run.stretches) {
    const auto steps = static_cast<double>(each.steps);
    whole.add({static_cast<double>(each.first_step) + ((steps - 1) / 2), each.seconds * 1e9, steps,
               each.seconds * 1e9 / steps, each.slowest_seconds * 1e9});
  }
  Series traced;
  for (const TracedStep& step : run.traced.of_first_rank()) {
    traced.add(static_cast<double>(step.batch), step.total());
  }
  return {{"whole", points_of(whole)}, {"traced", points_of(traced)}};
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

/// Null for the folder of release 0.1, which did not measure them.
json shares_of(const RunData& run) {
  json shares;
  for (std::size_t i = 0; i < infer::share_names.size() && run.seconds.total() > 0; ++i)
    shares[infer::share_names.at(i)] = run.share(static_cast<infer::Share>(i));
  return shares;
}

std::string shares_in_words(const RunData& run) {
  std::multimap<double, const char*, std::greater<>> largest_first;
  for (std::size_t i = 0; i < infer::share_names.size(); ++i)
    largest_first.emplace(run.share(static_cast<infer::Share>(i)), infer::share_names.at(i));
  std::string text;
  for (const auto& [share, name] : largest_first) {
    if (share >= 0.005)
      text += fmt::format("{}{} {:.0f}%", text.empty() ? "" : ", ", name, 100 * share);
  }
  return text.empty() ? "" : "The time goes to: " + text + ".\n";
}

/// The first rank's memory.json, or null.
json memory_of(const RunData& run) {
  return run.memory.empty() ? json() : run.memory.begin()->second;
}

std::string memory_in_words(const json& memory) {
  if (memory.is_null()) return "";
  const std::string name = memory.at("main_device");
  const json& device = memory.at("devices").at(name);
  const json& peak = device.at("peak");
  std::multimap<double, std::string, std::greater<>> largest_first;
  for (const auto& [kind, bytes] : peak.at("kinds").items()) largest_first.emplace(bytes, kind);
  std::string kinds;
  for (const auto& [bytes, kind] : largest_first) {
    if (bytes >= 0.005 * peak.at("bytes").get<double>())
      kinds += fmt::format("{}{} {}", kinds.empty() ? "" : ", ",
                           printable(plugins::kind_in_words(kind)), show_bytes(bytes));
  }
  std::string text = fmt::format("Tensors{} peak at {}, in step {} ({}): {}.",
                                 name == "cpu" ? "" : " on " + printable(name),
                                 show_bytes(peak.at("bytes")), peak.at("step").get<std::int64_t>(),
                                 printable(peak.at("phase").get<std::string>()), kinds);
  if (device.at("reserved") > 0)
    text += " Its allocator has reserved " + show_bytes(device.at("reserved")) + ".";
  if (!memory.at("run").empty())
    text += " The process has " + show_bytes(memory.at("run").back().at(2)) + " outside tensors.";
  return text + "\n";
}

/// Each stack as its count and then its names, outermost first.
json sampled_stacks(const Samples& samples) {
  std::map<std::vector<std::string>, std::int64_t> counts;
  for (const SampledStack& stack : samples.stacks) {
    std::vector<std::string> names{stack.share};
    for (const auto& [function, line] : stack.frames) {
      const bool is_innermost = &function == &stack.frames.back().function;
      names.push_back((function.empty() ? "(no symbol)" : function) +
                      (is_innermost && !line.empty() ? " " + line : ""));
    }
    if (!stack.callee.empty()) names.push_back(stack.callee);
    counts[names] += stack.count;
  }
  json stacks = json::array();
  for (const auto& [names, count] : counts) stacks.push_back({count, names});
  return stacks;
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

/// Escapes JSON, so that no text in it can end the <script> element that holds it.
std::string as_script_data(const json& data) {
  std::string text;
  for (const char c : data.dump(-1, ' ', false, json::error_handler_t::replace)) {
    c == '<' ? text.append("\\u003c") : text.append(1, c);
  }
  return text;
}

}  // namespace

Report::Report(const std::filesystem::path& folder,
               const std::optional<std::filesystem::path>& baseline)
    : run_(read_run(folder)), redactor_(run_.folder, run_.config) {
  if (baseline) findings_ = find_between(baseline_.emplace(read_run(*baseline)), run_);
  std::ranges::move(find_in(run_), std::back_inserter(findings_));
}

std::string Report::text() const {
  std::string text;
  for (const Finding& finding : findings_) {
    text += "- " + finding.text + "\n";
    if (!finding.advice.empty()) text += "  " + std::string(base::trim(finding.advice)) + "\n";
  }
  redactor_.redact(text);
  const double step = typical_step(run_);
  if (step <= 0) return text.empty() ? "The run has made no steps.\n" : text;
  return (text.empty() ? "Nothing stands out. " : text) + "A step takes " + show_time(step) +
         ".\n" + shares_in_words(run_) + memory_in_words(memory_of(run_));
}

json Report::facts() const {
  json facts{{"findings", findings()}, {"steps", all_steps(run_)}, {"shares", shares_of(run_)}};
  if (const auto& device = run_.traced.device; device.period_ns > 0)
    facts["device"] = {{"busy", device.busy()},
                       {"steps", device.steps},
                       {"modules", device_seconds_by_module(run_)}};
  if (const json memory = memory_of(run_); !memory.is_null()) {
    facts["memory"] = {
        {"devices", memory.at("devices")},
        {"outside_tensors", memory.at("run").empty() ? json() : memory.at("run").back().at(2)}};
  }
  return facts;
}

json Report::findings() const {
  json all = json::array();
  for (const Finding& finding : findings_) {
    json& entry = all.emplace_back(finding.facts);
    entry.update(
        {{"kind", finding.kind}, {"text", finding.text}, {"advice", base::trim(finding.advice)}});
  }
  redactor_.redact(all);
  return all;
}

std::string Report::html() const {
  constexpr std::size_t longest_config = 200'000;
  static const std::map<std::string, std::string> page{
#include "report_page.inc"
  };
  const Traced& traced = run_.traced;
  json data{{"name", run_.folder.filename().string()},
            {"findings", findings()},
            {"typicalStep", typical_step(run_)},
            {"stepTimes", step_times(run_)},
            {"shares", shares_of(run_)},
            {"samples", sampled_stacks(run_.samples)},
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
  return page.at("head.html") + "<style>\n" + page.at("style.css") +
         "</style>\n<body>\n<main></main>\n" + R"(<script id="data" type="application/json">)" +
         as_script_data(data) + "</script>\n<script>\n" + page.at("elements.js") +
         page.at("charts.js") + page.at("timeline.js") + page.at("memory.js") +
         page.at("sections.js") + "</script>\n";
}

}  // namespace looptap::analysis
