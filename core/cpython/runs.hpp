#pragma once

#include <looptap/run/run.hpp>

#include "cpython/objects.hpp"

namespace looptap::python {

/// The latest run, or null. A script has one open at a time. Python's lock guards it.
std::shared_ptr<Run>& current_run();

/// As bridge::Interpreter has it. Any thread may call it, without Python's lock.
std::string call_plugin(const std::string& request);
/// Calls a function of `_looptap.fusing`, and returns whether it gives True.
bool call_fusing(const char* function);

/// An object of the type Scope, for a `with` block.
Object scope_object(Step step);
Object scope_object(Epoch epoch);

}  // namespace looptap::python
