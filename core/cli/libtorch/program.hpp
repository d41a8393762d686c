// Finds a program, and the libraries that the dynamic loader will give it.
#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace looptap::cli {

/// As a shell would find it. Empty if there is none.
std::filesystem::path find_on_path(const std::string& program);

/// By the names under which they are needed, directly or not. The path of one that the loader would
/// not find is empty. A script or a static program has none.
std::map<std::string, std::filesystem::path> linked_libraries(const std::filesystem::path& program);

}  // namespace looptap::cli
