// The names of checkpoints in a folder.
#pragma once

#include <looptap/plugin/files/names.hpp>

#include "support/files/numbered_files.hpp"

namespace looptap {

inline constexpr const char* best_checkpoint_name = "best.pt";

inline std::string checkpoint_name(std::int64_t steps) {
  return "checkpoint_" + std::to_string(steps) + ".pt";
}

/// Rank 0 writes the checkpoint. Each other rank writes what only it knows to a file beside it.
inline std::string checkpoint_extension(std::int64_t rank) { return rank_suffix(rank) + ".pt"; }

inline std::filesystem::path rank_part(std::filesystem::path checkpoint, std::int64_t rank) {
  return rank == 0 ? checkpoint : checkpoint.replace_extension(checkpoint_extension(rank));
}

/// One rank's files, by the number of steps that they hold.
inline auto checkpoints_in(const std::filesystem::path& folder, std::int64_t rank = 0) {
  return numbered_files(folder, "checkpoint_", checkpoint_extension(rank));
}

}  // namespace looptap
