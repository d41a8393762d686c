// The ranks of a running job, as `looptap ctl` reaches them through their run folder.
#pragma once

#include <chrono>
#include <looptap/plugin/files/file_lock.hpp>

#include "formats/control/control_files.hpp"

namespace looptap::cli {

class Job {
 public:
  using Seconds = std::chrono::duration<double>;

  /// `timeout` is how long a rank may take to begin on a request. Throws ConfigError.
  Job(const std::filesystem::path& run_folder, Seconds timeout);

  /// For a user who cannot write to the folder, they are up to a few seconds old.
  std::vector<nlohmann::json> fresh_statuses();
  /// Waits until any other `looptap ctl` has had its answer.
  void wait_for_turn();
  /// Each rank's answer. Throws ConfigError if the request is wrong, and another exception if a
  /// rank fails.
  std::vector<nlohmann::json> ask(const nlohmann::json& request) { return ask(request, timeout_); }

 private:
  std::vector<nlohmann::json> ask(const nlohmann::json& request, Seconds timeout);
  nlohmann::json await(const std::string& id, std::int64_t rank,
                       std::chrono::steady_clock::time_point sent, Seconds timeout) const;
  std::vector<std::int64_t> running_ranks() const;

  formats::ControlFiles files_;
  Seconds timeout_;
  std::optional<FileLock> turn_;
};

}  // namespace looptap::cli
