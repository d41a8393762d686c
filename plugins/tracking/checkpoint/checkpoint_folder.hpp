// The checkpoints in one folder, which several ranks write at their own pace.
#pragma once

#include <looptap/plugin.hpp>
#include <looptap/plugin/files/checkpoint_names.hpp>
#include <optional>

namespace looptap::plugins {

class CheckpointFolder {
 public:
  /// Throws if it may not or cannot write.
  CheckpointFolder(std::filesystem::path folder, std::uint32_t if_exists, Host host);

  std::filesystem::path at_step(std::int64_t steps) const {
    return folder_ / checkpoint_name(steps);
  }
  std::filesystem::path best() const { return folder_ / best_checkpoint_name; }
  /// The newest that every rank has finished; failing that, the newest.
  std::optional<std::filesystem::path> latest() const;

  /// Call it once this rank's part of `checkpoint` is on the disk.
  void note_saved(const std::filesystem::path& checkpoint);
  /// Of those up to `last_step`, removes the ones older than the newest `count` that are whole.
  void keep_newest(std::int64_t count, std::int64_t last_step);

 private:
  bool is_whole(const std::filesystem::path& checkpoint) const;

  std::filesystem::path folder_;
  Host host_;
  std::vector<std::filesystem::path> to_overwrite_;
  std::int64_t removed_below_ = 0;
};

}  // namespace looptap::plugins
