// What looptap, its plugins and the program tell the user. It all goes to standard error, which
// leaves standard output to the program. Secrets are withheld.
#pragma once

#include <looptap/abi.h>

#include <array>
#include <atomic>
#include <looptap/plugin/files/append_file.hpp>
#include <mutex>
#include <optional>
#include <string>

namespace looptap::base {

/// In the order of the LOOPTAP_LOG_ levels, which are 10 apart.
inline constexpr std::array<std::string_view, 5> log_level_names = {"debug", "info", "warning",
                                                                    "error", "critical"};

/// Any thread may use it.
class Log {
 public:
  /// With a `rank` other than 0, only warnings and worse reach standard error.
  explicit Log(std::uint32_t level = LOOPTAP_LOG_INFO, std::int64_t rank = 0)
      : level_(level), rank_(rank) {}

  void set_level(std::uint32_t level) { level_ = level; }
  /// From now on, details reach standard error only at the level `debug`.
  void keep_details_to_file() { is_brief_ = true; }
  /// Earlier messages are written to the file too. With no file, they are discarded.
  void keep_in(const std::optional<std::filesystem::path>& file);
  /// Stops writing to the file. For a forked child, where a thread that no longer exists may hold
  /// the lock.
  void leave_file() { has_left_file_ = true; }

  void write(std::uint32_t level, std::string_view message, bool is_from_program = false);

 private:
  void append(const std::string& lines);

  std::atomic<std::uint32_t> level_;
  const std::int64_t rank_;
  std::atomic<bool> is_brief_{false};
  std::atomic<bool> has_left_file_{false};
  std::mutex mutex_;
  std::optional<std::string> early_{std::in_place};
  std::optional<AppendFile> file_;
  bool has_failed_ = false;
};

/// Logs a message that belongs to no run.
void log(std::uint32_t level, std::string_view message);

}  // namespace looptap::base
