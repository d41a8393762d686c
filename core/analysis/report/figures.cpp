#include "analysis/report/figures.hpp"

#include <fmt/ranges.h>

#include <cmath>
#include <looptap/event.hpp>
#include <numeric>

#include "analysis/report/parts.hpp"
#include "support/text/json_values.hpp"
#include "support/traces/span_words.hpp"

namespace looptap::analysis {
namespace {

using nlohmann::json;

struct LossEnds {
  Losses::Value first;
  Losses::Value last;
};
using EndsByName = std::map<std::string, LossEnds>;

std::map<std::int64_t, EndsByName> ends_by_model(const RunData& run) {
  std::map<std::int64_t, EndsByName> all;
  for (const auto& [name, values] : run.losses.curves) {
    for (const Losses::Value& each : values)
      all[run.models.at(each.step)].try_emplace(name, LossEnds{each, each}).first->second.last =
          each;
  }
  return all;
}

json ends_to_json(const LossEnds& ends) {
  return {{"first", json_of(Arg("", ends.first.value).value)},
          {"last", json_of(Arg("", ends.last.value).value)}};
}

std::string show_seconds(double seconds) { return show_time(seconds * 1e9); }

std::string show_roughly(double seconds) {
  const auto [unit, scale] = seconds < 1e-3 ? std::pair("us", 1e6)
                             : seconds < 1  ? std::pair("ms", 1e3)
                                            : std::pair("s", 1.0);
  return fmt::format("{:g} {}", std::stod(fmt::format("{:.2g}", seconds * scale)), unit);
}

/// Each module's share of the modules' time in the traced steps, without that of those inside it.
std::multimap<double, std::string, std::greater<>> modules_by_time(const RunData& run) {
  double total = 0;
  for (const auto& [name, row] : run.traced.modules) total += row.training_ns;
  std::multimap<double, std::string, std::greater<>> modules;
  for (const auto& [name, row] : run.traced.modules) {
    if (row.training_ns > 0)
      modules.emplace(row.training_ns / total, name.substr(name.find('/') + 1));
  }
  return modules;
}

std::string modules_in_words(const RunData& run) {
  constexpr std::size_t most = 4;
  std::vector<std::string> parts;
  for (const auto& [share, label] : modules_by_time(run)) {
    if (parts.size() < most && share >= 0.02)
      parts.push_back(fmt::format("`{}` {:.0f}%", printable(label), 100 * share));
  }
  if (parts.size() < 2) return "";
  return fmt::format("In {}, the model's time goes to: {}.\n", traced_in_words(run),
                     fmt::join(parts, ", "));
}

std::string calls_in_words(const RunData& run) {
  const StepTimes& times = run.times;
  // Calls are timed only once it is clear that the program does not train. The first is kept apart.
  double timed = 1;
  for (const auto& [seconds, count] : times.counts) timed += count;
  const std::int64_t calls = std::min<std::int64_t>(std::llround(timed), all_steps(run));
  // The histogram is right to two digits.
  const auto at = [&](double share) { return show_roughly(times.quantile(share)); };
  std::string text = fmt::format("The median of {} call{} takes {}", with_commas(calls),
                                 calls == 1 ? "" : "s", at(0.5));
  if (calls > 20)
    text += fmt::format("{} the 95th percentile {}", calls > 100 ? "," : ", and", at(0.95));
  text += calls > 100 ? fmt::format(", and the 99th {}.", at(0.99)) : ".";
  const std::vector<double> warmup = times.warmup();
  if (!warmup.empty()) {
    text += fmt::format(" The first{} took {}, to warm up.",
                        warmup.size() > 1 ? fmt::format(" {}", warmup.size()) : "",
                        show_seconds(std::reduce(warmup.begin(), warmup.end())));
  }
  return text + "\n";
}

/// What the mean leaves out is named where it would show in the program's own clock.
std::string steps_in_words(const RunData& run) {
  const double total = run.seconds.total();
  const std::int64_t steps = all_steps(run);
  std::string text = "A step takes " + show_time(mean_step(run));
  if (steps > 1) text += ", on average over " + with_commas(steps) + " steps";
  std::vector<std::string> left_out;
  if (!run.times.earliest.empty() && steps > 1 && run.times.earliest.front() > 0.05 * total &&
      !run.times.warmup().empty())
    left_out.push_back("the first, which took " + show_seconds(run.times.earliest.front()));
  if (!run.stretches.empty() && run.stretches.back().after_loop_seconds > 0.05 * total)
    left_out.push_back(show_seconds(run.stretches.back().after_loop_seconds) +
                       " of passes after the last");
  if (left_out.empty()) return text + ".\n";
  return fmt::format("{}. That leaves out {}.\n", text, fmt::join(left_out, ", and "));
}

}  // namespace

std::string speed_ups_in_words(const RunData& run) {
  std::string text;
  for (const auto& [name, obstacle] : run.speed_ups) {
    text += (text.empty() ? "Speed-ups that were on: " : ", ") + printable(name);
    if (!obstacle.empty()) text += " (to no effect: " + printable(obstacle) + ")";
  }
  return text.empty() ? "" : text + ".\n";
}

std::string losses_in_words(const RunData& run) {
  constexpr std::size_t most = 8;
  if (run.losses.curves.empty()) return is_inference(run) ? "" : "No loss was recorded.\n";
  const std::int64_t models = run.models.count();
  std::vector<std::string> lines;
  for (const auto& [model, by_name] : ends_by_model(run)) {
    for (const auto& [name, ends] : by_name) {
      const char* plain = models > 1 ? "the loss" : "The loss";
      const std::string loss = name == "loss" ? plain : "`" + printable(name) + "`";
      const std::string where =
          models > 1 ? fmt::format("In model {} of {}, ", model + 1, models) : "";
      lines.push_back(fmt::format("{}{} went from {:.4g} at step {} to {:.4g} at step {}.\n", where,
                                  loss, ends.first.value, with_commas(ends.first.step),
                                  ends.last.value, with_commas(ends.last.step)));
    }
  }
  if (lines.size() > most) {
    // Of many models, the last is the one that a search has ended with.
    lines.erase(lines.begin() + (models > 1 ? 2 : most), lines.end() - (models > 1 ? 1 : 0));
    lines.emplace_back("The page has the other losses.\n");
  }
  return fmt::format("{}", fmt::join(lines, ""));
}

std::string time_in_words(const RunData& run) {
  if (mean_step(run) <= 0) return "";
  const bool has_calls = is_inference(run) && !run.times.counts.empty();
  std::string text = has_calls ? calls_in_words(run) : steps_in_words(run);
  if (const std::string shares = shares_in_words(run); !shares.empty())
    text += (has_calls ? "With the time between calls, it goes to: " : "The time goes to: ") +
            shares + ".\n";
  return has_calls ? text + modules_in_words(run) : text;
}

json losses_of(const RunData& run) {
  json losses = json::object();
  for (const auto& [name, values] : run.losses.curves)
    losses[name] = ends_to_json({values.front(), values.back()});
  return losses;
}

json models_of(const RunData& run) {
  json models = json::array();
  for (const auto& [model, by_name] : ends_by_model(run)) {
    json& entry = models.emplace_back(json{{"model", model}});
    for (const auto& [name, ends] : by_name) {
      entry["losses"][name] = ends_to_json(ends);
      entry["first_step"] = std::min(ends.first.step, entry.value("first_step", INT64_MAX));
    }
  }
  return models;
}

json calls_of(const RunData& run) {
  json modules = json::object();
  for (const auto& [share, label] : modules_by_time(run)) modules[label] = share;
  return {{"median_seconds", run.times.quantile(0.5)},
          {"p95_seconds", run.times.quantile(0.95)},
          {"p99_seconds", run.times.quantile(0.99)},
          {"warmup_seconds", run.times.warmup()},
          {"modules", modules}};
}

}  // namespace looptap::analysis
