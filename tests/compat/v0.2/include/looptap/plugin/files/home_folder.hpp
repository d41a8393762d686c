// The `~` that users write at the start of a path, which no shell has expanded in a config.
#pragma once

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <string>

namespace looptap {

/// Replaces a leading `~` or `~user` with that home folder. As in a shell, the path stays as it is
/// if there is no such user.
inline std::filesystem::path expand_home(const std::filesystem::path& path) {
  const std::string& text = path.native();
  if (text.empty() || text.front() != '~') return path;
  const std::size_t end = std::min(text.find('/'), text.size());
  const std::string user = text.substr(1, end - 1);
  const char* home = user.empty() ? std::getenv("HOME") : nullptr;
  if (home != nullptr && *home != '\0') return home + text.substr(end);

  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> strings{};
  if (user.empty()) {
    getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &found);
  } else {
    getpwnam_r(user.c_str(), &entry, strings.data(), strings.size(), &found);
  }
  return found != nullptr ? found->pw_dir + text.substr(end) : text;
}

}  // namespace looptap
