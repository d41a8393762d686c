// Reads a trace that looptap wrote back into the windows that handlers saw.
#pragma once

#include <filesystem>
#include <functional>
#include <span>

#include "formats/trace/record_view.hpp"

namespace looptap::formats {

struct SavedWindow {
  std::int64_t rank;
  const looptap_window& window;
  std::span<const looptap_record> records;  // by thread and time, each span before those inside it
};
using OnWindow = std::function<void(const SavedWindow&)>;

/// Holds one window in memory at a time. Throws std::runtime_error, with the path.
void read_windows(const std::filesystem::path& trace, const OnWindow& on_window);

}  // namespace looptap::formats
