// A program that works beside the training process, and that the program never finds among its
// children.
#pragma once

#include <looptap/plugin/files/descriptor.hpp>
#include <string>
#include <vector>

namespace looptap {

/// The companion's end of the socket.
inline constexpr int companion_socket = 3;

/// Starts it, and opens `socket` to it. What it prints goes to standard error if it `may_print`. It
/// gets `variables`, and none of looptap's own. Throws std::system_error.
void start_companion(std::vector<std::string> command, const std::vector<std::string>& variables,
                     bool may_print, detail::Descriptor& socket);

}  // namespace looptap
