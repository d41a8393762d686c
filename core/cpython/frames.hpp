// Reads Python's stacks. Its own functions for that need its lock, which an operator has given up,
// and allocate, which a signal handler must not.
#pragma once

#include <vector>

#include "cpython/code_objects.hpp"

namespace looptap::python {

/// Tells the core that Python runs this process. Until learn_frames(), stacks have none of its.
void declare_interpreter();
/// Learns where this Python keeps its frames, from the caller's. Throws Error if it cannot.
void learn_frames();

/// Where an exception was raised, innermost first.
std::vector<Address> stack_of(PyObject* exception);

}  // namespace looptap::python
