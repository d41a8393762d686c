#include "runtime/ranks/restart.hpp"

#include <chrono>
#include <looptap/plugin/files/names.hpp>

#include "common/numbered_files.hpp"
#include "config/document.hpp"
#include "config/scalars.hpp"
#include "formats/control/control_files.hpp"
#include "runtime/ranks/launcher.hpp"

namespace looptap::runtime {
namespace {

bool has_restarted(const char* count_variable) {
  return config::parse_int(config::environment(count_variable)).value_or(0) > 0;
}

/// Each stays the same when that launcher starts the job again. "" without that launcher.
nlohmann::json launch_ids() {
  std::string torchrun = config::environment("TORCHELASTIC_RUN_ID");
  if (torchrun == "none") torchrun += torchrun_log_folder();  // that id is the same for every job
  return {{"torchrun", torchrun}, {"slurm", config::environment("SLURM_JOB_ID")}};
}

bool is_same_job(const nlohmann::json& earlier) {
  const nlohmann::json ids = launch_ids();
  const auto matches = [&](const char* launcher) {
    return earlier.value(launcher, nlohmann::json()) == ids.at(launcher);
  };
  return (has_restarted("TORCHELASTIC_RESTART_COUNT") && matches("torchrun")) ||
         (has_restarted("SLURM_RESTART_COUNT") && matches("slurm"));
}

}  // namespace

bool is_restart() {
  return has_restarted("TORCHELASTIC_RESTART_COUNT") || has_restarted("SLURM_RESTART_COUNT");
}

std::optional<std::int64_t> first_attempt_ns(const std::filesystem::path& run_folder) {
  if (!is_restart()) return std::nullopt;
  // Any rank's file will do, since a restart may hand out the ranks anew.
  const formats::ControlFiles files(run_folder);
  for (const auto& [rank, file] : numbered_files(files.folder(), "rank", ".launch")) {
    const std::optional<nlohmann::json> earlier = formats::ControlFiles::read(file);
    if (!earlier || !is_same_job(*earlier)) continue;
    const auto written = std::chrono::file_clock::to_sys(std::filesystem::last_write_time(file));
    return earlier->value("first_attempt_ns",
                          std::chrono::nanoseconds(written.time_since_epoch()).count());
  }
  return std::nullopt;
}

void note_launch(const std::filesystem::path& run_folder, std::int64_t rank) {
  nlohmann::json ids = launch_ids();
  if (!is_restart() && config::environment("TORCHELASTIC_RESTART_COUNT").empty() &&
      config::environment("SLURM_JOB_ID").empty())
    return;
  if (const auto first = first_attempt_ns(run_folder)) ids["first_attempt_ns"] = *first;
  formats::ControlFiles::write(formats::ControlFiles(run_folder).launch(rank), ids);
}

}  // namespace looptap::runtime
