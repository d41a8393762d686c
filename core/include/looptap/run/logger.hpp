#pragma once

#include <looptap/event.hpp>
#include <looptap/run/error.hpp>
#include <string_view>

namespace looptap {

namespace base {
class Log;
}

/// Writes to standard error and to the run's log file, which looptap's own messages share. Any
/// thread may use it, for as long as its Run lives.
class LOOPTAP_API Logger {
 public:
  void debug(std::string_view message) const { write(LogLevel::debug, message); }
  void info(std::string_view message) const { write(LogLevel::info, message); }
  void warning(std::string_view message) const { write(LogLevel::warning, message); }
  void error(std::string_view message) const { write(LogLevel::error, message); }
  void critical(std::string_view message) const { write(LogLevel::critical, message); }

  /// Messages below this level are dropped, whoever writes them.
  void set_level(LogLevel level) const;

 private:
  friend class Run;
  explicit Logger(base::Log& log) : log_(&log) {}
  void write(LogLevel level, std::string_view message) const;

  base::Log* log_;
};

}  // namespace looptap
