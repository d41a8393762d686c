#include "cpython/objects.hpp"

#include <looptap/run/error.hpp>

namespace looptap::python {

Object Object::take(PyObject* result) {
  if (result == nullptr) throw PythonError::fetch();
  return Object(result);
}

SharedObject shared(Object object) {
  return {object.release(), [](PyObject* it) {
            if (Py_IsInitialized() == 0) return;
            const Locked locked;
            Py_DecRef(it);
          }};
}

PythonError PythonError::fetch() {
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback != nullptr) PyException_SetTraceback(value, traceback);
  PythonError error(shared(Object::share(value)), "Python has raised an exception");
  for (PyObject* each : {type, value, traceback}) Py_DecRef(each);
  return error;
}

void PythonError::restore() const {
  PyErr_Restore(PyObject_Type(exception()), Object::share(exception()).release(),
                PyException_GetTraceback(exception()));
}

void raise_in_python(const std::exception& error) {
  if (const auto* own = dynamic_cast<const PythonError*>(&error)) return own->restore();
  const bool is_of_config = dynamic_cast<const ConfigError*>(&error) != nullptr;
  if (is_of_config && error_classes.script_expects_none) {
    PySys_FormatStderr("%s\n", error.what());
    return PyErr_SetObject(PyExc_SystemExit, PyLong_FromLong(2));
  }
  PyErr_SetObject(is_of_config ? error_classes.config_error : error_classes.error,
                  text_object(error.what()).get());
}

std::string_view text_of(PyObject* text) {
  Py_ssize_t size = 0;
  const char* characters = PyUnicode_AsUTF8AndSize(text, &size);
  if (characters == nullptr) throw PythonError::fetch();
  return {characters, static_cast<std::size_t>(size)};
}

Object text_object(std::string_view text) {
  const auto size = static_cast<Py_ssize_t>(text.size());
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it is given the size
  return Object::take(PyUnicode_DecodeUTF8(text.data(), size, "replace"));
}

Object call_uncompiled(PyObject* function, PyObject* arguments) {
  const auto set_compiler = [](PyObject* compiler) {
    return Object::take(PyObject_CallFunctionObjArgs(set_frame_compiler, compiler, nullptr));
  };
  const Object compiler = set_compiler(Py_None);
  try {
    Object result = Object::take(PyObject_CallObject(function, arguments));
    set_compiler(compiler.get());
    return result;
  } catch (const PythonError&) {
    set_compiler(compiler.get());
    throw;
  }
}

}  // namespace looptap::python
