// Which extensions this process can give a plugin.
#pragma once

#include <string>

namespace looptap::registry {

/// Why a plugin that needs this extension cannot run in this process, or "".
std::string extension_problem(const std::string& id);

/// Whether the answer depends on the program, so that a tool which only reads configs cannot know.
bool depends_on_program(const std::string& id);

}  // namespace looptap::registry
