// The checkpoints in one folder, which several ranks write at their own pace.
#pragma once

#include <looptap/plugin.hpp>
#include <optional>

#include "support/files/checkpoint_names.hpp"

namespace looptap::plugins {

/// The note of a checkpoint that the next step was expected to amend.
inline constexpr const char* provisional_note = "provisional";

class CheckpointFolder {
 public:
  /// Throws if `if_exists` forbids writing, or the folder cannot be written.
  CheckpointFolder(std::filesystem::path folder, std::uint32_t if_exists, Host host);

  std::filesystem::path at_step(std::int64_t steps) const {
    return folder_ / checkpoint_name(steps);
  }
  std::filesystem::path best() const { return folder_ / best_checkpoint_name; }
  static std::optional<std::filesystem::path> newest_in(const std::filesystem::path& folder);

  struct Choice {
    std::optional<std::filesystem::path> file;
    std::string obstacle;  ///< why a sound one was passed over, or ""
  };
  /// Of those that resume exactly: the newest sound one that every rank has finished; failing that,
  /// the newest. It sets aside the damaged ones that it passes. Throws if all are damaged, so that
  /// a run never starts again unasked.
  Choice choose_latest() const;
  /// Moves this rank's files to a new folder inside this one, so that a job which starts over does
  /// not replace them. Returns that folder, if there were any.
  std::optional<std::filesystem::path> keep_as_earlier_attempt();
  /// Whether best() exists and is sound. It sets a damaged one aside.
  bool has_best() const;
  /// The newest up to `last_step` whose weights are all finite.
  std::optional<std::filesystem::path> last_finite(std::int64_t last_step) const;

  /// Call it once this rank's part of `checkpoint` is on the disk.
  void note_saved(const std::filesystem::path& checkpoint);
  /// Of those up to `last_step`, removes the ones older than the newest `count` that are whole,
  /// except for the last whose weights are finite.
  void keep_newest(std::int64_t count, std::int64_t last_step);

 private:
  struct Damage {
    std::filesystem::path file;
    std::string description;
  };
  bool is_whole(const std::filesystem::path& checkpoint) const;
  bool is_overwritten(const std::filesystem::path& file) const;
  std::optional<Damage> find_damage(const std::filesystem::path& file) const;
  std::string obstacle_in(const std::filesystem::path& checkpoint) const;
  std::vector<std::filesystem::path> own_files(const std::filesystem::path& folder) const;
  void set_aside(const Damage& damage) const;

  std::filesystem::path folder_;
  Host host_;
  const looptap_state& state_;
  std::vector<std::filesystem::path> to_overwrite_;
  std::int64_t removed_below_ = 0;
};

}  // namespace looptap::plugins
