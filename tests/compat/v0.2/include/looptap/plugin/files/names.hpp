// File names: numbering them, and the names that stores take.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace looptap {

/// What goes before the extension of a file that each rank writes: "" for rank 0, else ".rank3".
inline std::string rank_suffix(std::int64_t rank) {
  return rank == 0 ? "" : ".rank" + std::to_string(rank);
}

namespace detail {

/// Where the extension of a file name starts: at ".pt.trace.json" in "rank0.5.pt.trace.json".
inline std::size_t extension_start(std::string_view name) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  const std::size_t base = name.rfind('/') + 1;
  std::size_t start = name.size();
  for (std::size_t dot = name.rfind('.'); dot != name.npos && dot > base;
       dot = name.rfind('.', dot - 1)) {
    const std::string_view part = name.substr(dot + 1, start - dot - 1);
    if (!std::all_of(part.begin(), part.end(), is_letter)) break;
    start = dot;
  }
  return start;
}

}  // namespace detail

/// `name` with `_n` before its extension; `name` itself for 0.
inline std::string numbered_name(std::string name, int n) {
  if (n > 0) name.insert(detail::extension_start(name), "_" + std::to_string(n));
  return name;
}

/// The lowest n for which numbered_name(path, n) does not exist.
inline int first_free_number(const std::filesystem::path& path) {
  int n = 0;
  std::error_code ignored;
  while (std::filesystem::exists(numbered_name(path.string(), n), ignored)) ++n;
  return n;
}

namespace detail {

/// "s3" for the artifact name "s3://bucket/path"; empty for a plain path.
inline std::string_view scheme_of(std::string_view name) {
  const std::size_t end = name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789");
  return end != name.npos && name.substr(end, 3) == "://" ? name.substr(0, end) : "";
}

/// Why no store may be given this artifact name, or "".
inline std::string artifact_name_problem(std::string_view name) {
  const std::string_view scheme = detail::scheme_of(name);
  const std::filesystem::path path = scheme.empty() ? name : name.substr(scheme.size() + 3);
  if (path.is_absolute() || std::count(path.begin(), path.end(), "..") > 0)
    return "the name leads out of the store's root";
  return path.has_filename() && path.filename() != "." ? "" : "the name names no file";
}

}  // namespace detail

}  // namespace looptap
