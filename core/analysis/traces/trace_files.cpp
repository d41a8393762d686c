#include "analysis/traces/trace_files.hpp"

#include <algorithm>
#include <fstream>

#include "formats/trace/scanner.hpp"

namespace looptap::analysis {
namespace {

namespace fs = std::filesystem;

/// gzip stores the size modulo 4 GiB. A file beyond that is among the largest even when packed.
std::intmax_t unpacked_size(const fs::path& file, std::intmax_t size) {
  std::uint32_t stated = 0;
  if (file.extension() == ".gz")
    std::ifstream(file, std::ios::binary)
        .seekg(-4, std::ios::end)
        .read(reinterpret_cast<char*>(&stated), 4);
  return std::max<std::intmax_t>(size, stated);
}

bool begins_as_trace(const fs::path& file) {
  const std::string name = file.filename();
  if (name.starts_with('.') || !(name.ends_with(".json") || name.ends_with(".json.gz")))
    return false;
  const std::string start = formats::first_bytes(file, 1 << 16);
  return start.find("\"traceEvents\"") != start.npos ||
         (start.starts_with('[') && start.find("\"ph\"") != start.npos);
}

}  // namespace

std::vector<fs::path> trace_files(const fs::path& folder) {
  std::vector<std::pair<std::intmax_t, fs::path>> sized;
  for (const auto& entry :
       fs::recursive_directory_iterator(folder, fs::directory_options::skip_permission_denied)) {
    std::error_code gone;  // a running job may have removed the file
    const auto size = static_cast<std::intmax_t>(entry.file_size(gone));
    if (!gone && begins_as_trace(entry)) sized.emplace_back(-unpacked_size(entry, size), entry);
  }
  std::ranges::sort(sized);
  std::vector<fs::path> files(sized.size());
  std::ranges::transform(sized, files.begin(), [](const auto& each) { return each.second; });
  return files;
}

bool is_ours(const fs::path& trace) {
  return formats::first_bytes(trace, 1024).find("\"looptapFormatVersion\"") != std::string::npos;
}

bool is_operator_trace(const fs::path& trace) {
  const std::string start = formats::first_bytes(trace, 1 << 16);
  return start.find("\"schemaVersion\"") < start.find("\"traceEvents\"");
}

bool WindowsSeen::has_last_of(const fs::path& trace) const {
  const std::string tail = formats::last_bytes(trace, 2048);
  const std::size_t marker = tail.rfind("\"looptap_window\"");
  if (marker == tail.npos) return false;
  const std::string_view event = std::string_view(tail).substr(marker);
  const auto base =
      formats::integer_after(formats::first_bytes(trace, 1024), "\"baseTimeNanoseconds\"");
  const auto rank = formats::integer_after(event, "\"pid\"");
  const auto begin = formats::nanoseconds_after(event, "\"begin\"");
  return base && rank && begin && windows_.contains({*rank, *base + *begin});
}

}  // namespace looptap::analysis
