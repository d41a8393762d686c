#include "analysis/comparison/comparison.hpp"

#include "analysis/comparison/config_differences.hpp"
#include "analysis/report/changes.hpp"
#include "analysis/report/html.hpp"
#include "analysis/report/parts.hpp"
#include "support/traces/span_words.hpp"

namespace looptap::analysis {
namespace {

using nlohmann::json;

constexpr double clear_change = 0.1;

std::string past(std::optional<double> limit) {
  return fmt::format(", which is past the limit of {:g}%", limit.value_or(0));
}

double tensor_peak(const RunData& run) {
  double bytes = 0;
  for (const auto& [rank, memory] : run.memory) {
    const json& device = memory.at("devices").at(memory.at("main_device").get<std::string>());
    bytes = std::max(bytes, device.at("peak").at("bytes").get<double>());
  }
  return bytes;
}

double process_peak(const RunData& run) {
  double bytes = 0;
  for (const json& status : run.statuses)
    bytes = std::max(bytes, status.value("peak_resident_bytes", 0.0));
  return bytes;
}

/// The monitors' metrics say again what the step time says, or are too many for a table.
bool is_result(std::string_view metric) {
  return !is_detailed_metric(metric) && !metric.starts_with("time/") &&
         !metric.starts_with("throughput/device/") && metric != "throughput/batches_per_sec";
}

}  // namespace

Comparison::Comparison(const std::vector<std::string>& folders, const Limits& limits) {
  for (const std::string& folder : folders) runs_.emplace_back(Run{read_run(folder)});
  name_runs();
  measure_memory();
  const bool by_blocks = std::ranges::all_of(
      runs_, [](const Run& run) { return has_blocks(run.data) || run.data.stretches.empty(); });
  for (Run& run : runs_) run.step = step_time_of(run.data, by_blocks);
  for (const Run& run : runs_) {
    check_measured(run, limits);
    if (&run != &runs_.front()) {
      compare_speed(run, limits.slower);
      compare_memory(run, limits.larger);
    }
    // What is wrong with a run may explain its figures. Its own report has the rest.
    if (!run.judgement.findings.empty() &&
        run.judgement.findings.front().severity != Severity::note) {
      Finding own = run.judgement.findings.front();
      own.advice.clear();
      add(run, std::move(own));
    }
  }
  std::ranges::stable_sort(findings_, {}, &Finding::severity);
}

/// By as little of the end of their paths as tells them apart.
void Comparison::name_runs() {
  std::set<std::filesystem::path> folders;
  for (const Run& run : runs_) folders.insert(run.data.folder);
  std::set<std::string> names;
  for (std::ptrdiff_t parts = 1; names.size() < folders.size(); ++parts) {
    names.clear();
    for (Run& run : runs_) {
      const std::vector<std::filesystem::path> all(run.data.folder.begin(), run.data.folder.end());
      std::filesystem::path end;
      for (const auto& part : std::span(all).last(std::min(parts, std::ssize(all)))) end /= part;
      names.insert(run.name = end);
    }
  }
}

void Comparison::measure_memory() {
  has_tensor_peaks_ =
      std::ranges::all_of(runs_, [](auto& run) { return tensor_peak(run.data) > 0; });
  for (Run& run : runs_)
    run.peak_bytes = (has_tensor_peaks_ ? tensor_peak : process_peak)(run.data);
}

void Comparison::add(const Run& run, Finding finding) {
  finding.text = printable(run.name) + ": " + finding.text;
  finding.facts["run"] = run.name;
  findings_.push_back(std::move(finding));
}

void Comparison::fail(const Run& run, const char* kind, const std::string& text,
                      const char* advice) {
  passes_ = false;
  add(run, {Severity::error, kind, text, advice, json::object()});
}

void Comparison::check_measured(const Run& run, const Limits& limits) {
  if (!limits.slower && !limits.larger) return;
  const auto is_ending = [&](const Finding& each) {
    const auto rule = std::ranges::find(run.judgement.rules, each.kind, &RuleState::id);
    return each.severity == Severity::error && rule->group == "run";
  };
  if (std::ranges::any_of(run.judgement.findings, is_ending))
    return fail(run, "not_measured", "it did not finish, so it cannot pass a limit");
  if (limits.slower && (!run.step || !run.step->uncertainty))
    fail(run, "not_measured", "it is too short for its step time to be held to a limit",
         "Let it train for at least 30 steps.");
  if (limits.larger && run.peak_bytes <= 0)
    fail(run, "not_measured", "its peak memory was not recorded",
         "Run it again with this release.");
}

void Comparison::compare_speed(const Run& run, std::optional<double> limit) {
  const Run& first = runs_.front();
  if (!first.step || !run.step) return;
  const StepChange change = change_between(*first.step, *run.step);
  const bool is_past = limit && change.low && 100 * *change.low > *limit;
  if (!is_past && change.low) compare_means(run, change, limit);
  const bool is_slower = change.low.value_or(0) > 0;
  if (!is_slower && change.high.value_or(0) >= 0) return;
  passes_ = passes_ && !is_past;
  const Severity severity = is_slower ? Severity::warning : Severity::note;
  add(run, {is_past ? Severity::error : severity,
            is_slower ? "slower_step" : "faster_step",
            fmt::format("a step got {:.0f}% {}, from {} to {}{}", 100 * std::abs(change.value),
                        is_slower ? "slower" : "faster", show_time(first.step->ns),
                        show_time(run.step->ns), is_past ? past(limit) : ""),
            "",
            {{"ratio", 1 + change.value}}});
  int spans = 0;
  for (Finding& finding : find_between(first.data, run.data)) {
    if (finding.kind != (is_slower ? "slower_span" : "faster_span") || ++spans > 3) continue;
    finding.severity = Severity::note;  // it only explains the step
    add(run, std::move(finding));
  }
}

/// A cost that comes now and then, or late in the run, shows only in the mean.
void Comparison::compare_means(const Run& run, const StepChange& quickest,
                               std::optional<double> limit) {
  const StepTime before = runs_.front().step.value_or(StepTime());
  const StepTime after = run.step.value_or(StepTime());
  const double least = least_change_of_mean(before, after);
  const bool is_past = limit && 100 * least > *limit;
  if (!is_past && least < std::max(quickest.value, 0.0) + clear_change) return;
  passes_ = passes_ && !is_past;
  const double ratio = after.mean_ns / before.mean_ns;
  add(run,
      {is_past ? Severity::error : Severity::warning,
       "slower_mean",
       fmt::format("the mean step got {:.0f}% slower, from {} to {}{}", 100 * (ratio - 1),
                   show_time(before.mean_ns), show_time(after.mean_ns), is_past ? past(limit) : ""),
       "Its quickest steps do not explain that. Look for stalls, evaluations or checkpoints "
       "that have grown, or for steps that get slower as the run goes on.",
       {{"ratio", ratio}}});
}

void Comparison::compare_memory(const Run& run, std::optional<double> limit) {
  const Run& first = runs_.front();
  const bool has_failed = has_tensor_peaks_ &&
                          compare_peaks(run, "tensors", first.peak_bytes, run.peak_bytes, 0, limit);
  // The allocator and looptap's own buffers move the process's peak by a few MiB.
  constexpr double process_noise = 8 << 20;
  if (!has_failed) {
    compare_peaks(run, "the process", process_peak(first.data), process_peak(run.data),
                  process_noise, limit);
  }
}

bool Comparison::compare_peaks(const Run& run, const char* whose, double before, double after,
                               double noise, std::optional<double> limit) {
  if (before <= 0 || after <= 0) return false;
  const double change = (after / before) - 1;
  const bool is_past = limit && 100 * change > *limit && after - before > noise;
  if (!is_past && std::abs(change) < clear_change) return false;
  passes_ = passes_ && !is_past;
  const Severity severity = change > 0 ? Severity::warning : Severity::note;
  add(run, {is_past ? Severity::error : severity,
            change > 0 ? "larger_memory" : "smaller_memory",
            fmt::format("the peak memory of {} {} by {:.0f}%, from {} to {}{}", whose,
                        change > 0 ? "rose" : "fell", 100 * std::abs(change), show_bytes(before),
                        show_bytes(after), is_past ? past(limit) : ""),
            "",
            {{"ratio", 1 + change}}});
  return is_past;
}

json Comparison::facts_of(const Run& run) const {
  const Run& first = runs_.front();
  const auto or_null = [](std::optional<double> value) { return value ? json(*value) : json(); };
  json facts{{"name", run.name},
             {"folder", run.data.folder.string()},
             {"experiment", experiment_of(run.data)},
             {"verdict", run.judgement.verdict},
             {"steps", all_steps(run.data)},
             {"step_seconds", nullptr},
             {"step_change", nullptr},
             {"shares", shares_of(run.data)},
             {"peak_bytes", run.peak_bytes > 0 ? json(run.peak_bytes) : json()},
             {"peak_change", nullptr},
             {"metrics", json::object()}};
  if (run.step) {
    facts["step_seconds"] = {{"value", run.step->ns / 1e9},
                             {"uncertainty", or_null(run.step->uncertainty)},
                             {"mean", run.step->mean_ns / 1e9}};
  }
  if (&run != &first && run.step && first.step) {
    const StepChange change = change_between(*first.step, *run.step);
    facts["step_change"] = {
        {"value", change.value}, {"low", or_null(change.low)}, {"high", or_null(change.high)}};
  }
  if (&run != &first && run.peak_bytes > 0 && first.peak_bytes > 0)
    facts["peak_change"] = (run.peak_bytes / first.peak_bytes) - 1;
  for (const auto& [name, value] : run.data.last_metrics) {
    if (is_result(name)) facts["metrics"][name] = std::isfinite(value) ? json(value) : json();
  }
  return facts;
}

json Comparison::facts() const {
  json facts{{"runs", json::array()},
             {"memory_of", has_tensor_peaks_ ? "tensors" : "process"},
             {"findings", findings_to_json(findings_)},
             {"passes", passes_}};
  std::vector<std::string> configs;
  for (const Run& run : runs_) {
    facts["runs"].push_back(facts_of(run));
    configs.push_back(run.redactor.config());
  }
  facts["config"] = config_differences(configs);
  for (const Run& run : runs_) run.redactor.redact(facts);
  return facts;
}

std::string Comparison::html() const {
  json data = facts();
  for (std::size_t i = 0; i < runs_.size(); ++i) {
    json& run = data["runs"][i];
    run["step_times"] = points_of(step_series(runs_[i].data));
    run["curves"] = json::object();
    for (const auto& [name, series] : runs_[i].data.metrics) {
      if (is_result(name) && !series.points().empty()) run["curves"][name] = points_of(series);
    }
  }
  return html_page(data, {"elements.js", "charts.js", "comparison.js"});
}

}  // namespace looptap::analysis
