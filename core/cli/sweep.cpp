#include <fmt/format.h>
#include <fmt/ranges.h>

#include <looptap/plugin/files/home_folder.hpp>
#include <looptap/plugin/text.hpp>

#include "base/log.hpp"
#include "cli/shared.hpp"
#include "cli/trials.hpp"
#include "config/document.hpp"
#include "config/inherits.hpp"

namespace looptap::cli {
namespace {

std::vector<std::string> experiments_in(const ConfigArgs& config) {
  config::Diagnostics diagnostics;
  const config::Document document(config::read_file(expand_home(config.file), diagnostics),
                                  config.options.section, diagnostics);
  if (document.experiments().empty())
    throw ConfigError(config.file +
                      ": it has no experiments to run; add some under 'experiments:'");
  return document.experiments();
}

std::vector<Trial> plan_trials(const ConfigArgs& config, const std::vector<std::string>& chosen) {
  std::vector<Trial> trials;
  for (const std::string& experiment : chosen.empty() ? experiments_in(config) : chosen) {
    if (experiment.empty() || std::ranges::count(chosen, experiment) > 1)
      throw ConfigError(
          fmt::format("--experiments takes each name once, but has '{}'", fmt::join(chosen, ",")));
    ConfigArgs own = config;
    own.options.experiment = experiment;
    trials.emplace_back(experiment, std::move(own));
  }
  return trials;
}

}  // namespace

bool sweep(const ConfigArgs& config, const SweepArgs& args, CompareArgs comparing, bool json) {
  std::vector<Trial> trials = plan_trials(config, args.experiments);
  const bool has_limit = comparing.fail_if_slower || comparing.fail_if_larger;
  if (has_limit && trials.size() < 2) throw ConfigError("a limit needs two experiments or more");
  const std::optional<std::filesystem::path> common_folder = name_trials(trials, "sweep");
  if (common_folder && comparing.output.empty())
    comparing.output = *common_folder / "comparison.html";

  std::vector<std::string> folders;
  std::vector<std::string> failures;
  for (const Trial& trial : trials) {
    const std::string name = printable(trial.name);
    base::log(LOOPTAP_LOG_INFO, fmt::format("experiment {} of {}: {}", &trial - trials.data() + 1,
                                            trials.size(), name));
    const auto [failure, has_recorded, duration_ns] =
        run_trial(trial, args.command, args.children, json);
    if (!failure.empty()) failures.push_back(fmt::format("experiment {} {}", name, failure));
    if (has_recorded) {
      folders.push_back(trial.folder());
    } else if (failure.empty()) {
      const std::string text =
          fmt::format("experiment {} took {} and recorded nothing, so it is not compared", name,
                      show_time(static_cast<double>(duration_ns)));
      has_limit ? failures.push_back(text) : base::log(LOOPTAP_LOG_WARNING, text);
    }
  }
  if (folders.size() < trials.size()) comparing.fail_if_slower = comparing.fail_if_larger = {};
  const bool passes = !folders.empty() && compare(folders, comparing, json);
  for (const std::string& failure : failures) base::log(LOOPTAP_LOG_ERROR, failure);
  return passes && failures.empty();
}

}  // namespace looptap::cli
