#include "analysis/report/report.hpp"

#include "analysis/findings/words.hpp"
#include "analysis/report/parts.hpp"

namespace looptap::analysis {

using nlohmann::json;

Report::Report(const std::filesystem::path& folder,
               const std::optional<std::filesystem::path>& baseline)
    : run_(read_run(folder)), redactor_(run_.folder, run_.config) {
  if (baseline) findings_ = find_between(baseline_.emplace(read_run(*baseline)), run_);
  std::ranges::move(find_in(run_), std::back_inserter(findings_));
  std::ranges::stable_sort(findings_, {}, &Finding::severity);
}

std::string Report::text() const {
  const bool is_sound = std::string_view(verdict_on(findings_)) == "sound" &&
                        std::ranges::count(findings_, "faster_step", &Finding::kind) == 0;
  std::string text = (is_sound ? "Nothing stands out as wrong.\n" : "") +
                     findings_in_words(findings_to_json(findings_));
  redactor_.redact(text);
  const double step = typical_step(run_);
  if (step <= 0) return text;
  text += "A step takes " + show_time(step) + ".\n";
  if (const std::string shares = shares_in_words(run_); !shares.empty())
    text += "The time goes to: " + shares + ".\n";
  return text + memory_in_words(memory_of(run_));
}

json Report::facts() const {
  json facts{{"findings", findings_to_json(findings_)},
             {"verdict", verdict_on(findings_)},
             {"experiment", experiment_of(run_)},
             {"steps", all_steps(run_)},
             {"shares", shares_of(run_)}};
  redactor_.redact(facts.at("findings"));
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

}  // namespace looptap::analysis
