#include "tracking/checkpoint/checkpoint_folder.hpp"

#include <looptap/plugin/files.hpp>
#include <looptap/plugin/files/atomic_file.hpp>
#include <ranges>
#include <utility>

namespace looptap::plugins {

namespace fs = std::filesystem;

CheckpointFolder::CheckpointFolder(fs::path folder, std::uint32_t if_exists, Host host)
    : folder_(std::move(folder)), host_(host) {
  const std::int64_t rank = host.run().rank;
  std::vector<fs::path> earlier;
  for (auto& [steps, file] : checkpoints_in(folder_, rank)) earlier.push_back(file);
  if (const fs::path file = rank_part(best(), rank); fs::exists(file)) earlier.push_back(file);
  if (!earlier.empty() && if_exists == LOOPTAP_IF_EXISTS_ERROR) refuse_earlier_run(earlier.front());
  if (if_exists == LOOPTAP_IF_EXISTS_OVERWRITE) to_overwrite_ = std::move(earlier);
  AtomicFile::prepare_folder(folder_);
}

bool CheckpointFolder::is_whole(const fs::path& checkpoint) const {
  for (std::int64_t rank = 1; rank < host_.run().world_size; ++rank) {
    // A rank with no file here at all does not share this folder, or does not run the plugin.
    if (!fs::exists(rank_part(checkpoint, rank)) && !checkpoints_in(folder_, rank).empty())
      return false;
  }
  return true;
}

std::optional<fs::path> CheckpointFolder::latest() const {
  const auto all = checkpoints_in(folder_);
  for (const auto& [steps, file] : std::views::reverse(all)) {
    if (is_whole(file)) return file;
  }
  return all.empty() ? std::nullopt : std::optional(all.rbegin()->second);
}

void CheckpointFolder::note_saved(const fs::path& checkpoint) {
  const fs::path own = rank_part(checkpoint, host_.run().rank);
  for (const fs::path& earlier : std::exchange(to_overwrite_, {})) {
    if (earlier != own) fs::remove(earlier);
  }
  announce(host_, own, true);
}

void CheckpointFolder::keep_newest(std::int64_t count, std::int64_t last_step) {
  if (count < 0) return;
  // Each rank removes its own parts, which its own stores may still be reading.
  const auto own = checkpoints_in(folder_, host_.run().rank);
  std::int64_t oldest_kept = removed_below_;
  for (const auto& [steps, file] : std::views::reverse(own)) {
    if (steps < removed_below_ || steps > last_step) continue;
    if (count == 0) host_.remove_file(file);
    if (count == 0 || !fs::exists(at_step(steps)) || !is_whole(at_step(steps))) continue;
    if (--count == 0) oldest_kept = steps;
  }
  removed_below_ = oldest_kept;
}

}  // namespace looptap::plugins
