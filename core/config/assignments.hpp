// `KEY=VALUE` overrides, from --set and LOOPTAP_SET.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/diagnostics.hpp"
#include "config/node.hpp"

namespace looptap::config {

/// `a.b=1` as the tree {a: {b: 1}}. `flag` says where it came from, for messages.
std::optional<Node> parse_assignment(const std::string& assignment, const std::string& flag,
                                     Diagnostics& diagnostics);

/// Splits at spaces, semicolons or line breaks that lie outside quotes and brackets and are
/// followed by another `KEY=`.
std::vector<std::string> split_assignments(std::string_view text);

/// The same assignment, spelt so that split_assignments keeps it whole.
std::string quote_assignment(const std::string& assignment);

}  // namespace looptap::config
