#include "runtime/ranks/folder_lock.hpp"

#include <fmt/format.h>

#include <looptap/run/error.hpp>
#include <map>
#include <mutex>

namespace looptap::runtime {
namespace {

/// A process must open each lock file only once, since closing it again would release the lock.
struct HeldLocks {
  std::mutex mutex;
  // With the process, since a forked child inherits this table but no lock.
  std::map<std::pair<pid_t, std::filesystem::path>, std::weak_ptr<FileLock>> by_file;
};

HeldLocks& held_locks() {
  static auto* const instance = new HeldLocks;  // a static Run may be destroyed after any static
  return *instance;
}

}  // namespace

FolderLock::FolderLock(const std::filesystem::path& run_folder, std::int64_t rank)
    : files_(run_folder), rank_(rank) {
  if (is_taken(run_folder, rank)) refuse();
}

bool FolderLock::is_taken(const std::filesystem::path& run_folder, std::int64_t rank) {
  const std::filesystem::path file =
      formats::ControlFiles(run_folder).lock(rank).lexically_normal();
  const std::scoped_lock guard(held_locks().mutex);
  std::erase_if(held_locks().by_file, [](const auto& each) { return each.second.expired(); });
  return !held_locks().by_file.contains({getpid(), file}) && FileLock::is_held(file);
}

void FolderLock::take() {
  const std::filesystem::path file = files_.lock(rank_).lexically_normal();
  const std::scoped_lock guard(held_locks().mutex);
  std::weak_ptr<FileLock>& held = held_locks().by_file[{getpid(), file}];
  std::shared_ptr<FileLock> lock = held.lock();
  if (!lock || !std::filesystem::exists(file)) lock = std::make_shared<FileLock>(file);
  if (!lock->take({})) refuse();
  held = lock_ = std::move(lock);
}

void FolderLock::renew() {
  if (!std::filesystem::exists(files_.lock(rank_))) take();
}

void FolderLock::refuse() const {
  std::string owner = "another job";
  if (const auto status = formats::ControlFiles::read(files_.status(rank_));
      status && status->value("state", "") == "running") {
    owner =
        fmt::format("process {} on {}, at step {}", status->value("pid", 0),
                    status->value("host", "its machine"), status->value("step", std::int64_t{0}));
  }
  throw ConfigError(
      fmt::format("{} is in use{} by {}; wait for that job to end, or choose another 'run_name'",
                  files_.folder().parent_path().string(),
                  rank_ == 0 ? "" : fmt::format(" as rank {}", rank_), owner));
}

}  // namespace looptap::runtime
