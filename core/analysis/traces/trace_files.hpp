// Finding the traces in a folder, of which some repeat others.
#pragma once

#include <filesystem>
#include <set>
#include <vector>

namespace looptap::analysis {

/// The JSON files under a folder that begin as a trace does. The largest come first, and so a
/// merged trace before the windows that are in it.
std::vector<std::filesystem::path> trace_files(const std::filesystem::path& folder);

/// Whether looptap wrote it.
bool is_ours(const std::filesystem::path& trace);
/// Whether it has torch.profiler's format, whoever wrote it.
bool is_operator_trace(const std::filesystem::path& trace);

class WindowsSeen {
 public:
  void add(std::int64_t rank, std::int64_t begin_ns) { windows_.emplace(rank, begin_ns); }
  /// Whether the file's last window has been seen. It reads only the file's two ends.
  bool has_last_of(const std::filesystem::path& trace) const;

 private:
  std::set<std::pair<std::int64_t, std::int64_t>> windows_;
};

}  // namespace looptap::analysis
