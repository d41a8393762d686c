// Tells a job that its launcher has started again from another job of the same name.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace looptap::runtime {

/// Whether torchrun or Slurm says that it has started this job before.
bool is_restart();

/// On a restart: when an earlier attempt of this same job first used the folder, as a Unix time on
/// the file system's clock. Nothing if none did, as when the folder was refused to the first
/// attempt.
std::optional<std::int64_t> first_attempt_ns(const std::filesystem::path& run_folder);

/// Leaves the launcher's ids in the folder, for a later attempt to find. Throws std::system_error.
void note_launch(const std::filesystem::path& run_folder, std::int64_t rank);

}  // namespace looptap::runtime
