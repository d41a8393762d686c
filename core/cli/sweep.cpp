#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <boost/algorithm/string/replace.hpp>
#include <csignal>
#include <cstring>
#include <looptap/plugin/files/home_folder.hpp>
#include <looptap/plugin/text.hpp>
#include <set>

#include "base/local_time.hpp"
#include "base/log.hpp"
#include "cli/shared.hpp"
#include "config/document.hpp"
#include "config/inherits.hpp"
#include "formats/control/control_files.hpp"

namespace looptap::cli {
namespace {

struct Trial {
  ConfigArgs config;
  std::optional<std::string> run_name;
  std::filesystem::path output_dir;

  std::filesystem::path folder() const { return output_dir / run_name.value_or(""); }
};

std::int64_t unix_ns() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::vector<std::string> experiments_in(const ConfigArgs& config) {
  config::Diagnostics diagnostics;
  const config::Document document(config::read_file(expand_home(config.file), diagnostics),
                                  config.options.section, diagnostics);
  if (document.experiments().empty())
    throw ConfigError(config.file +
                      ": it has no experiments to run; add some under 'experiments:'");
  return document.experiments();
}

/// Checks them all, so that the last does not fail hours later by a typing error.
std::vector<Trial> plan_trials(const ConfigArgs& config, const std::vector<std::string>& chosen) {
  std::vector<Trial> trials;
  for (const std::string& experiment : chosen.empty() ? experiments_in(config) : chosen) {
    if (experiment.empty() || std::ranges::count(chosen, experiment) > 1)
      throw ConfigError(
          fmt::format("--experiments takes each name once, but has '{}'", fmt::join(chosen, ",")));
    ConfigArgs own = config;
    own.options.experiment = experiment;
    const registry::Plan plan = load_plan(own.file, own.options, registry::Purpose::tool);
    trials.push_back({own, plan.run_name, plan.output_dir});
  }
  return trials;
}

/// Unless the config gives each run a name of its own, they go side by side into one folder.
/// Returns that folder.
std::optional<std::filesystem::path> name_trials(std::vector<Trial>& trials) {
  std::set<std::filesystem::path> folders;
  for (const Trial& trial : trials) {
    if (trial.run_name) folders.insert(trial.folder());
  }
  if (folders.size() == trials.size()) return std::nullopt;
  const std::string stamp =
      "sweep-" + base::local_time(unix_ns(), "%Y%m%d-%H%M%S-") + std::to_string(getpid());
  std::filesystem::path first = trials.front().output_dir / trials.front().run_name.value_or(stamp);
  for (Trial& trial : trials) {
    trial.run_name = trial.run_name.value_or(stamp) + "/" + trial.config.options.experiment;
    const std::string literal = boost::replace_all_copy(*trial.run_name, "${", "$${");
    trial.config.options.set.push_back("run_name=" + Json(literal).dump());
  }
  return first;
}

/// How it failed, or "". With `keeps_output_clear`, the program prints to standard error.
std::string run_trial(const Trial& trial, const SweepArgs& args, bool keeps_output_clear) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0)
    throw std::system_error(errno, std::generic_category(), "cannot start the program");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGTERM);  // a scheduler may end only the sweep
    if (keeps_output_clear) dup2(STDERR_FILENO, STDOUT_FILENO);
    try {
      run(trial.config, args.command, args.children);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "%s\n", error.what());
      _exit(2);
    }
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (WIFSIGNALED(status))
    return fmt::format("was ended by a signal ({})", strsignal(WTERMSIG(status)));
  return WEXITSTATUS(status) != 0 ? fmt::format("exited with {}", WEXITSTATUS(status)) : "";
}

/// The folder may be left from an earlier sweep.
bool has_recorded(const Trial& trial, std::int64_t since_ns) {
  const std::vector<nlohmann::json> statuses = formats::ControlFiles(trial.folder()).statuses();
  return !statuses.empty() && statuses.front().value("started_ns", std::int64_t{0}) >= since_ns;
}

}  // namespace

bool sweep(const ConfigArgs& config, const SweepArgs& args, CompareArgs comparing, bool json) {
  std::vector<Trial> trials = plan_trials(config, args.experiments);
  const bool has_limit = comparing.fail_if_slower || comparing.fail_if_larger;
  if (has_limit && trials.size() < 2) throw ConfigError("a limit needs two experiments or more");
  const std::optional<std::filesystem::path> common_folder = name_trials(trials);
  if (common_folder && comparing.output.empty())
    comparing.output = *common_folder / "comparison.html";

  std::vector<std::string> folders;
  std::vector<std::string> failures;
  for (const Trial& trial : trials) {
    const std::string name = printable(trial.config.options.experiment);
    base::log(LOOPTAP_LOG_INFO, fmt::format("experiment {} of {}: {}", &trial - trials.data() + 1,
                                            trials.size(), name));
    const std::int64_t began = unix_ns();
    const std::string failure = run_trial(trial, args, json);
    if (!failure.empty()) failures.push_back(fmt::format("experiment {} {}", name, failure));
    if (has_recorded(trial, began)) {
      folders.push_back(trial.folder());
    } else if (failure.empty()) {
      const std::string text =
          fmt::format("experiment {} took {} and recorded nothing, so it is not compared", name,
                      show_time(static_cast<double>(unix_ns() - began)));
      has_limit ? failures.push_back(text) : base::log(LOOPTAP_LOG_WARNING, text);
    }
  }
  if (folders.size() < trials.size()) comparing.fail_if_slower = comparing.fail_if_larger = {};
  const bool passes = !folders.empty() && compare(folders, comparing, json);
  for (const std::string& failure : failures) base::log(LOOPTAP_LOG_ERROR, failure);
  return passes && failures.empty();
}

}  // namespace looptap::cli
