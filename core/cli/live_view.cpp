#include "cli/live_view.hpp"

#include "analysis/report/parts.hpp"
#include "support/text/memory_words.hpp"
#include "support/traces/span_words.hpp"

namespace looptap::cli {
namespace {

using Status = nlohmann::json;

std::string view_line(std::string_view label, const std::string& text) {
  return fmt::format("{:<10} {}\n", printable(label), text);
}

std::string progress_of(const Status& status) {
  const std::string step = "step " + with_commas(status.at("step"));
  if (status.at("state") == "dead") return "died at or after " + step;
  if (status.at("state") != "running") return "ended at " + step;
  const double rate = status.at("steps_per_second");
  const double idle = status.at("seconds_since_step");
  std::string text = step;
  if (status.at("epoch") > 0 || status.value("epoch_length", 0) > 0)
    text += ", epoch " + status.at("epoch").dump();
  if (idle > 5 && (rate == 0 || idle * rate > 3))
    return text + ", but none for " + duration_in_words(idle);
  return text + fmt::format(", {:.4g} steps/s", rate);
}

std::string time_left(const Status& status) {
  const Status left = status.at("metrics").value("time/remaining_seconds", Status());
  if (left.is_number()) return duration_in_words(left);
  const double steps = status.value("epoch_length", 0.0) - status.value("step_in_epoch", 0.0);
  const double rate = status.at("steps_per_second");
  return steps > 0 && rate > 0 ? duration_in_words(steps / rate) + " in this epoch"
                               : "not known; runtime_estimator's max_duration would tell";
}

/// On a log scale, if all values are positive.
std::string sparkline(const analysis::Series& series, std::size_t width) {
  constexpr std::array bars{"\u2581", "\u2582", "\u2583", "\u2584",
                            "\u2585", "\u2586", "\u2587", "\u2588"};
  const auto& points = series.points();
  std::vector<double> sums(std::min(width, points.size()));
  if (sums.empty()) return "";
  std::vector<double> counts(sums.size());
  for (std::size_t i = 0; i < points.size(); ++i) {
    sums[i * sums.size() / points.size()] += points[i].sum;
    counts[i * sums.size() / points.size()] += points[i].count;
  }
  const bool is_positive = std::ranges::min(sums) > 0;
  std::ranges::transform(sums, counts, sums.begin(), [&](double sum, double count) {
    return is_positive ? std::log(sum / count) : sum / count;
  });
  const auto [low, high] = std::ranges::minmax(sums);
  std::string text;
  for (const double value : sums) {
    const double height = (value - low) / (high - low);
    text += bars.at(std::isfinite(height) ? std::lround(height * (bars.size() - 1)) : 0);
  }
  return text;
}

std::string metric_lines(const analysis::RunData& run, const Status& status, std::size_t width) {
  constexpr std::size_t most_lines = 6;
  std::string text;
  std::size_t lines = 0;
  for (const auto& [name, series] : run.metrics) {
    if ((!run.losses.curves.contains(name) && !name.starts_with("eval/")) || ++lines > most_lines)
      continue;
    const Status value = status.at("metrics").value(name, Status(run.last_metrics.at(name)));
    const std::string shown =
        value.is_string() ? value.get<std::string>()
                          : fmt::format("{:.5g}", value.is_number() ? value.get<double>() : NAN);
    const std::string start = fmt::format("{:<10} {:<10} ", printable(name), printable(shown));
    text += start +
            sparkline(series, std::min<std::size_t>(width - std::min(start.size(), width), 60)) +
            "\n";
  }
  return text;
}

std::string rank_lines(const std::vector<Status>& statuses) {
  constexpr std::size_t most_lines = 8;
  if (statuses.size() < 2) return "";
  // Those that are dead or behind come first, in case not all fit.
  std::vector<Status> order = statuses;
  std::ranges::stable_sort(order, {}, [](const Status& each) {
    return std::pair(each.at("state") != "dead", each.at("step").get<std::int64_t>());
  });
  order.resize(std::min(order.size(), most_lines));
  std::ranges::sort(order, {},
                    [](const Status& each) { return each.at("rank").get<std::int64_t>(); });
  std::string text;
  for (const Status& each : order)
    text += view_line("rank " + each.at("rank").dump(), progress_of(each));
  if (statuses.size() > most_lines)
    text += view_line("", fmt::format("and {} more ranks", statuses.size() - most_lines));
  return text;
}

std::string memory_gauge(const analysis::RunData& run, const Status& status) {
  std::string text;
  if (const Status memory = analysis::memory_of(run); !memory.is_null()) {
    const Status& device = memory.at("devices").at(memory.at("main_device").get<std::string>());
    text = fmt::format("tensors hold {}, and {} at their peak; ", show_bytes(device.at("bytes")),
                       show_bytes(device.at("peak").at("bytes")));
  }
  const double peak = status.value("peak_resident_bytes", 0.0);
  return peak > 0 ? view_line("memory", text + "the process peaked at " + show_bytes(peak)) : "";
}

}  // namespace

std::string live_view(const analysis::RunData& run, const nlohmann::json& findings,
                      const std::vector<Status>& statuses, std::size_t width) {
  const Status& first = statuses.front();
  const std::string experiment = analysis::experiment_of(run);
  std::string text = printable(run.folder.filename().string());
  if (!experiment.empty() && experiment != "default")
    text += ", experiment " + printable(experiment);
  text += "\n\n" + view_line("progress", progress_of(first));
  if (first.at("state") == "running") text += view_line("time left", time_left(first));
  text += metric_lines(run, first, width);
  if (const std::string shares = analysis::shares_in_words(run); !shares.empty())
    text += view_line("time", shares);
  text += memory_gauge(run, first) + rank_lines(statuses);
  return text + "\n" + analysis::findings_in_words(findings);
}

}  // namespace looptap::cli
