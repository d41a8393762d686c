// How `looptap run` reaches a Python script.
#pragma once

#include <filesystem>

#include "registry/plan.hpp"

namespace looptap::cli {

/// Whether it is Python, or a script that Python runs.
bool is_python(const std::filesystem::path& program);
/// Throws ConfigError if this looptap cannot observe Python, or the command's options prevent that.
void require_observable(const std::vector<std::string>& python_command);
/// Sets the variables with which each Python from here on observes a script that trains.
void observe_python(const registry::Plan& plan);
/// The folder of the torch that this Python imports. Throws ConfigError.
std::filesystem::path torch_of(const std::filesystem::path& python);

/// Puts Python before a bare train.py, and has a script's own Python run the plugins.
void choose_interpreter(std::vector<std::string>& command);

}  // namespace looptap::cli
