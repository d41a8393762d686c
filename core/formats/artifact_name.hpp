// An artifact's name is a relative path, or a URI such as s3://bucket/path.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>

namespace looptap::formats {

/// "s3"; empty for a plain path.
inline std::string_view scheme_of(std::string_view name) {
  const std::size_t end = name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789");
  return end != name.npos && name.substr(end).starts_with("://") ? name.substr(0, end) : "";
}

/// Why no store may be given this name, or "".
inline std::string artifact_name_problem(std::string_view name) {
  const std::string_view scheme = scheme_of(name);
  const std::filesystem::path path = scheme.empty() ? name : name.substr(scheme.size() + 3);
  if (path.is_absolute() || std::count(path.begin(), path.end(), "..") > 0)
    return "the name leads out of the store's root";
  return path.has_filename() && path.filename() != "." ? "" : "the name names no file";
}

}  // namespace looptap::formats
