#include "base/log.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/standard_error.hpp"
#include "secrets/redact.hpp"
#include "support/system/wall_clock.hpp"
#include "support/text/text.hpp"

namespace looptap::base {
namespace {

std::string_view level_name(std::uint32_t level) {
  return log_level_names.at(std::clamp<std::size_t>(level / 10, 1, log_level_names.size()) - 1);
}

void print_line(std::string_view line) {
  // A progress bar may be on this line.
  write_to_standard_error(
      fmt::format("{}{}\n", isatty(STDERR_FILENO) != 0 ? "\r\x1b[K" : "", line));
}

std::string own_line(std::uint32_t level, std::string_view message) {
  if (level / 10 == LOOPTAP_LOG_INFO / 10) return fmt::format("looptap: {}", message);
  return fmt::format("looptap: {}: {}", level_name(level), message);
}

/// Later lines are indented, so that none can be mistaken for a new message.
std::string stamped(std::uint32_t level, std::string_view message) {
  const std::int64_t now = unix_ns();
  std::string text = fmt::format("[{}.{:03}] {}: ", local_time(now, "%Y-%m-%d %H:%M:%S"),
                                 now / 1'000'000 % 1000, level_name(level));
  message = message.substr(0, message.find_last_not_of('\n') + 1);
  for (std::size_t end = 0; (end = message.find('\n')) != message.npos;
       message.remove_prefix(end + 1)) {
    text += printable(message.substr(0, end)) + "\n  ";
  }
  return text + printable(message);
}

}  // namespace

void log(std::uint32_t level, std::string_view message) {
  if (level >= LOOPTAP_LOG_INFO) print_line(own_line(level, secrets::redact(message)));
}

void Log::write(std::uint32_t level, std::string_view given, bool is_from_program) {
  if (level < level_) return;
  const std::string message = secrets::redact(given);
  const std::string line = stamped(level, message);
  const bool is_hidden = level == LOOPTAP_LOG_DETAIL && is_brief_ && level_ > LOOPTAP_LOG_DEBUG;
  if ((rank_ == 0 && !is_hidden) || level >= LOOPTAP_LOG_WARNING) {
    const std::string rank = rank_ == 0 ? "" : fmt::format("[rank {}] ", rank_);
    print_line(rank + (is_from_program ? line : own_line(level, message)));
  }
  if (has_left_file_) return;
  const std::scoped_lock lock(mutex_);
  append(line + "\n");
}

void Log::keep_in(const std::optional<std::filesystem::path>& file) {
  const std::scoped_lock lock(mutex_);
  if (file) file_.emplace(*file, AppendFile::Content::lines);
  append(std::exchange(early_, std::nullopt).value_or(""));
}

void Log::append(const std::string& lines) {
  constexpr std::size_t most_early_bytes = 1 << 20;
  if (early_ && early_->size() < most_early_bytes) *early_ += lines;
  try {
    if (file_) file_->append(lines);
  } catch (const std::system_error& error) {
    if (!std::exchange(has_failed_, true)) log(LOOPTAP_LOG_ERROR, error.what());
  }
}

}  // namespace looptap::base
