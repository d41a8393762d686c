// The objects of `with` blocks. They are written in C++, since a span is on a loop's hot path.
#include <array>
#include <variant>

#include "bridge/run_bridge.hpp"
#include "cpython/following.hpp"
#include "cpython/runs.hpp"

namespace looptap::python {
namespace {

/// A Python object that holds a C++ one.
template <class Value>
struct Box {
  PyObject head;
  Value value;

  static inline constinit PyTypeObject* type = nullptr;

  static Value& of(PyObject* self) { return reinterpret_cast<Box*>(self)->value; }
  static Object make(Value value) {
    Object self = Object::take(PyType_GenericAlloc(type, 0));
    std::construct_at(&of(self.get()), std::move(value));
    return self;
  }
  static void destroy(PyObject* self) {
    std::destroy_at(&of(self));
    PyObject_Free(self);
    Py_DecRef(reinterpret_cast<PyObject*>(type));
  }
  /// `methods` must be static.
  static void define(PyObject* module, const char* name, PyMethodDef* methods,
                     PyType_Slot another = {}) {
    std::array slots{PyType_Slot{Py_tp_dealloc, reinterpret_cast<void*>(destroy)},
                     PyType_Slot{Py_tp_methods, methods}, another, PyType_Slot{}};
    PyType_Spec spec{name, sizeof(Box), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                     slots.data()};
    type = reinterpret_cast<PyTypeObject*>(Object::take(PyType_FromSpec(&spec)).release());
    if (PyModule_AddType(module, type) != 0) throw PythonError::fetch();
  }
};

using FastFunction = PyObject* (*)(PyObject*, PyObject* const*, Py_ssize_t);

PyMethodDef fast_function(const char* name, FastFunction call) {
  return {name, function_cast<PyCFunction>(call), METH_FASTCALL, nullptr};
}

// ---- Spans ----

struct NamedSpan {
  Object name;
  Object category;
  Object decorate;  // what a call of it leads to
  std::shared_ptr<Run> run{};
  Span span{};
};

/// Its arguments are the name, the category, and what makes a decorator of those.
PyObject* make_span(PyObject* /*module*/, PyObject* const* given, Py_ssize_t count) {
  return for_python([&] {
    if (count != 3 || !PyUnicode_Check(given[0]) || !PyUnicode_Check(given[1])) {
      PyErr_SetString(PyExc_TypeError, "a span needs a name, as in @looptap.span(\"load\")");
      throw PythonError::fetch();
    }
    return Box<NamedSpan>::make(
        {Object::share(given[0]), Object::share(given[1]), Object::share(given[2])});
  });
}

PyObject* enter_span(PyObject* self, PyObject* /*none*/) {
  return for_python([&] {
    const std::shared_ptr<Run>& run = current_run();
    if (!run || !run->is_recording()) return;
    NamedSpan& named = Box<NamedSpan>::of(self);
    named.span = run->span(text_of(named.name.get()), text_of(named.category.get()));
    named.run = run;
  });
}

PyObject* exit_span(PyObject* self, PyObject* const* /*exception*/, Py_ssize_t /*count*/) {
  return for_python([&] { Box<NamedSpan>::of(self).span.end(); });
}

PyObject* decorate_with_span(PyObject* self, PyObject* arguments, PyObject* /*keywords*/) {
  return for_python([&] {
    PyObject* function = nullptr;
    parse(arguments, "O", &function);
    const NamedSpan& named = Box<NamedSpan>::of(self);
    return Object::take(PyObject_CallFunctionObjArgs(
        named.decorate.get(), function, named.name.get(), named.category.get(), nullptr));
  });
}

// ---- Steps and epochs ----

struct OpenScope {
  std::shared_ptr<Run> run;
  std::variant<Step, Epoch> scope;
};

PyObject* enter_scope(PyObject* self, PyObject* /*none*/) { return Object::share(self).release(); }

PyObject* exit_scope(PyObject* self, PyObject* const* exception, Py_ssize_t count) {
  return for_python([&] {
    end_failed_update();
    const bool has_failed = count > 0 && exception[0] != Py_None;
    const auto end = [&](Scope& scope) {
      has_failed ? bridge::abort_scope(std::move(scope)) : scope.end();
    };
    std::visit(end, Box<OpenScope>::of(self).scope);
  });
}

PyObject* count_samples(PyObject* self, PyObject* arguments, PyObject* keywords) {
  return for_python([&] {
    static const std::array<const char*, 3> names{"samples", "tokens", nullptr};
    long long samples = 0;
    long long tokens = 0;
    if (PyArg_ParseTupleAndKeywords(arguments, keywords, "L|L", const_cast<char**>(names.data()),
                                    &samples, &tokens) == 0)
      throw PythonError::fetch();
    Step* step = std::get_if<Step>(&Box<OpenScope>::of(self).scope);
    if (step == nullptr) throw Error("count() is for a step, and not for an epoch");
    step->count(samples, tokens);
  });
}

}  // namespace

Object scope_object(Step step) { return Box<OpenScope>::make({current_run(), std::move(step)}); }

Object scope_object(Epoch epoch) { return Box<OpenScope>::make({current_run(), std::move(epoch)}); }

void add_scope_types(PyObject* module) {
  static std::array of_span{PyMethodDef{"__enter__", enter_span, METH_NOARGS, nullptr},
                            fast_function("__exit__", exit_span), PyMethodDef{}};
  Box<NamedSpan>::define(module, "looptap.Span", of_span.data(),
                         {Py_tp_call, reinterpret_cast<void*>(decorate_with_span)});
  static std::array of_scope{PyMethodDef{"__enter__", enter_scope, METH_NOARGS, nullptr},
                             fast_function("__exit__", exit_scope),
                             PyMethodDef{"count", function_cast<PyCFunction>(count_samples),
                                         METH_VARARGS | METH_KEYWORDS, nullptr},
                             PyMethodDef{}};
  Box<OpenScope>::define(module, "looptap.Scope", of_scope.data());
  static std::array functions{fast_function("span", make_span), PyMethodDef{}};
  if (PyModule_AddFunctions(module, functions.data()) != 0) throw PythonError::fetch();
}

}  // namespace looptap::python
