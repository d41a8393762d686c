// Reading a config file together with the files that it inherits.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "config/diagnostics.hpp"
#include "config/node.hpp"

namespace looptap::config {

/// `cited_at` is where an unreadable file is reported, if not at the file itself.
Node read_file(const std::filesystem::path& file, Diagnostics& diagnostics,
               const Origin* cited_at = nullptr);

/// The inherited trees and then `root`, weakest first, with their `inherits` keys removed. An
/// `inherits` inside a block takes only the same block of the other file. Blocks that do not touch
/// `section` are left alone.
std::vector<Node> expand_inherits(Node root, const std::string& section, Diagnostics& diagnostics);

/// Resolves a path under the folder of the file that it was written in.
std::filesystem::path path_beside_origin(const Node& path);

}  // namespace looptap::config
