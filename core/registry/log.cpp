#include "registry/log.hpp"

#include <unistd.h>

#include <cstdio>
#include <string>

namespace looptap::registry {

void log(std::uint32_t level, std::string_view message) {
  if (level < LOOPTAP_LOG_INFO) return;
  static const bool is_terminal = isatty(STDERR_FILENO) != 0;
  std::string line = is_terminal ? "\r\x1b[K" : "";  // a progress bar may be on this line
  line += "looptap: ";
  if (level >= LOOPTAP_LOG_WARNING) line += level >= LOOPTAP_LOG_ERROR ? "error: " : "warning: ";
  line += message;
  line += '\n';
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace looptap::registry
