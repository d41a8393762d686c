// Reads what a plugin in Python declares.
#pragma once

#include "registry/plugin.hpp"

namespace looptap::registry::python {

/// An extension that only a Python loop has. Schedules and callbacks in Python need it.
inline constexpr const char* python_loop = "looptap.python_loop/1";

/// Whether the file says that it is a plugin. A folder of plugins may hold scripts too, which must
/// never be run.
bool is_plugin(const std::filesystem::path& file);

/// Imports the file in another process. Throws std::runtime_error with the reason.
Plugin read_plugin(const std::filesystem::path& file);

}  // namespace looptap::registry::python
