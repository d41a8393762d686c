// Whether the script's calls are passed to the binding just now.
#pragma once

#include "bridge/script.hpp"
#include "bridge/state.hpp"
#include "cpython/objects.hpp"

namespace looptap::python {

/// Python's lock guards it.
struct Following {
  bridge::ScriptBinding* binding = nullptr;
  /// Whether a run that looks at the loop is open, and this is not a process that it has forked.
  bool is_on = false;
  /// `_looptap.following.settle`, which is called before the next call that is followed if it
  /// `is_due`.
  PyObject* settle = nullptr;
  bool is_due = false;
  bool has_seen_pass = false;
  /// Whether `settle` is also called with each module that the binding has not been shown.
  bool wants_modules = false;
};
inline constinit Following following;

/// Calls `following.settle` now, with an optimizer or a module that it has not shown the binding,
/// or None.
void settle(PyObject* unknown);
/// Null if the call that the script is making is to be left alone.
bridge::ScriptBinding* binding_for_call();

/// The functions of the module that each file defines.
PyMethodDef* tap_functions();
PyMethodDef* update_functions();
PyMethodDef* run_functions();
PyMethodDef* state_functions();
/// Adds the types Span and Scope.
void add_scope_types(PyObject* module);

/// What checkpoints hold of the script.
bridge::State& scripts_state();

/// Ends the step of an optimizer that has raised an exception, and so called no hook at its end.
void end_failed_update();

/// Python keeps functions of all kinds under one type. Compilers allow that by way of this one.
template <class To, class From>
To function_cast(From function) {
  return reinterpret_cast<To>(reinterpret_cast<void (*)()>(function));
}

/// For a PyMethodDef: `body` takes the tuple of arguments.
template <auto body>
PyMethodDef function(const char* name) {
  const auto call = [](PyObject* /*module*/, PyObject* arguments) {
    return for_python([&] { return body(arguments); });
  };
  return {name, call, METH_VARARGS, nullptr};
}

}  // namespace looptap::python
