// Makes one live job the owner of a rank's files in a run folder.
#pragma once

#include <looptap/plugin/files/file_lock.hpp>
#include <memory>

#include "formats/control/control_files.hpp"

namespace looptap::runtime {

/// `looptap ctl` and the report also tell by it whether the job is alive. Runs in one process share
/// it, as when a program replaces one Run with the next.
class FolderLock {
 public:
  /// Writes nothing yet. Throws ConfigError if another job owns the folder.
  FolderLock(const std::filesystem::path& run_folder, std::int64_t rank);

  /// Whether another process owns the folder as this rank.
  static bool is_taken(const std::filesystem::path& run_folder, std::int64_t rank);

  /// Throws ConfigError if another job has come first, and std::system_error.
  void take();
  /// Takes it again if someone has removed the folder. Throws as take().
  void renew();

 private:
  [[noreturn]] void refuse() const;

  formats::ControlFiles files_;
  std::int64_t rank_;
  std::shared_ptr<FileLock> lock_;
};

}  // namespace looptap::runtime
