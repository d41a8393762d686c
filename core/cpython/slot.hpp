// Replaces what Python runs for a class, and leaves its attributes, which torch.compile reads.
#pragma once

#include <looptap/run/error.hpp>

#include "cpython/objects.hpp"

namespace looptap::python {

/// One of the C functions of a class. Classes that are written in Python all have the same one.
template <class Function>
struct Slot {
  int number;
  std::size_t offset;  // the same in every Python
  Function real = nullptr;

  Function& in(PyObject* type) const {
    return *reinterpret_cast<Function*>(reinterpret_cast<char*>(type) + offset);
  }
  void replace(PyObject* type, Function ours) {
    if (PyType_GetSlot(reinterpret_cast<PyTypeObject*>(type), number) !=
        reinterpret_cast<void*>(in(type)))
      throw Error("this Python keeps its classes in a way that looptap does not know");
    if (real == nullptr) real = in(type);
    if (in(type) == real) in(type) = ours;
  }
};

inline constexpr Slot<ternaryfunc> slot_for_calls{Py_tp_call, 128};

}  // namespace looptap::python
