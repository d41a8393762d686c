// The module `_looptap.native`. It uses Python's stable ABI and no LibTorch, so that one build
// serves every Python and every torch. core/python/_looptap/native.pyi lists its functions.
#include <dlfcn.h>
#include <pthread.h>

#include <array>

#include "base/standard_error.hpp"
#include "cpython/following.hpp"
#include "cpython/frames.hpp"
#include "cpython/values.hpp"

namespace looptap::python {
namespace {

void learn_torch(PyObject* arguments) {
  PyObject* tensor_class = nullptr;
  PyObject* sample = nullptr;
  parse(arguments, "OO", &tensor_class, &sample);
  learn_tensors(tensor_class, sample);
}

void learn_dtensors(PyObject* arguments) {
  PyObject* sample = nullptr;
  parse(arguments, "O", &sample);
  learn_shards(sample);
}

void learn_stacks(PyObject* arguments) {
  PyObject* sample = nullptr;
  PyObject* libraries = nullptr;
  parse(arguments, "OO", &sample, &libraries);
  learn_code_objects(sample, libraries);
  learn_frames();
}

void name_file(PyObject* arguments) {
  const char* file = nullptr;
  const char* name = nullptr;
  parse(arguments, "ss", &file, &name);
  show_file_as(file, name);
}

bool is_training(const void* module) {
  static PyObject* const name = interned("training");
  PyObject* mode = PyObject_GetAttr(static_cast<PyObject*>(const_cast<void*>(module)), name);
  if (mode == nullptr) PyErr_Clear();
  Py_DecRef(mode);
  return mode != Py_False;
}

void load_binding(PyObject* arguments) {
  const char* file = nullptr;
  parse(arguments, "y", &file);
  void* library = dlopen(file, RTLD_LAZY | RTLD_LOCAL);
  void* bind = library != nullptr ? dlsym(library, "looptap_bind_script") : nullptr;
  if (bind == nullptr) throw Error(std::string("cannot load ") + dlerror());
  following.binding = reinterpret_cast<bridge::BindScript*>(bind)(is_training);
}

void set_up(PyObject* arguments) {
  parse(arguments, "OO", &following.settle, &set_frame_compiler);
  Py_IncRef(following.settle);
  Py_IncRef(set_frame_compiler);
}

void settle_soon(PyObject* /*arguments*/) { following.is_due = true; }

void print_line(PyObject* arguments) {
  const char* line = nullptr;
  parse(arguments, "y", &line);
  base::write_to_standard_error(std::string(line) + "\n");
}

/// A plugin may end the process with exit(), which would lose what the script has printed.
void flush_output() {
  if (Py_IsInitialized() == 0 || PyGILState_GetThisThreadState() == nullptr) return;
  const Locked locked;
  for (const char* name : {"stdout", "stderr"}) {
    if (PyObject* stream = PySys_GetObject(name))
      Py_DecRef(PyObject_CallMethod(stream, "flush", nullptr));
    PyErr_Clear();
  }
}

PyObject* add_error(PyObject* module, const char* name, const char* help, PyObject* base) {
  PyObject* type = Object::take(PyErr_NewExceptionWithDoc(name, help, base, nullptr)).release();
  if (PyModule_AddType(module, reinterpret_cast<PyTypeObject*>(type)) != 0)
    throw PythonError::fetch();
  return type;
}

Object make_module() {
  static std::array functions{function<learn_torch>("learn_tensors"),
                              function<learn_dtensors>("learn_shards"),
                              function<learn_stacks>("learn_stacks"),
                              function<name_file>("name_file"),
                              function<load_binding>("load_binding"),
                              function<set_up>("set_up"),
                              function<settle_soon>("settle_soon"),
                              function<print_line>("print_line"),
                              PyMethodDef{}};
  static PyModuleDef definition{PyModuleDef_HEAD_INIT,
                                "native",
                                nullptr,
                                -1,
                                functions.data(),
                                nullptr,
                                nullptr,
                                nullptr,
                                nullptr};
  Object module = Object::take(PyModule_Create(&definition));
  error_classes.error =
      add_error(module.get(), "looptap.Error", "The API was misused, or a guard has objected.",
                PyExc_RuntimeError);
  error_classes.config_error =
      add_error(module.get(), "looptap.ConfigError",
                "A run cannot start. It has a line for each problem.", error_classes.error);
  for (PyMethodDef* more :
       {tap_functions(), update_functions(), run_functions(), state_functions()}) {
    if (PyModule_AddFunctions(module.get(), more) != 0) throw PythonError::fetch();
  }
  add_scope_types(module.get());
  declare_interpreter();
  pthread_atfork(nullptr, nullptr,
                 [] { following.is_on = following.is_due = following.wants_modules = false; });
  std::atexit(flush_output);
  return module;
}

}  // namespace
}  // namespace looptap::python

PyMODINIT_FUNC PyInit_native() { return looptap::python::for_python(looptap::python::make_module); }
