#pragma once

#include <string>

namespace looptap::cli {

/// If the program uses LibTorch and not looptap, sets the variables that load looptap into it.
/// Throws ConfigError if its LibTorch cannot be observed in that way.
void preload_if_needed(const std::string& program);
/// Sets the variables that load looptap into the program and into each process that it starts.
void preload_into_children();

/// Adds an entry to the start of a variable such as PATH.
void put_first(const char* variable, const std::string& entry);

}  // namespace looptap::cli
