// Python's objects and exceptions, as C++ values. Unless stated, the caller holds Python's lock.
#pragma once

#include <Python.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

namespace looptap::python {

/// Owns one reference.
class Object {
 public:
  Object() = default;
  /// Takes the result of a call that has failed if it is null, and then throws PythonError.
  static Object take(PyObject* result);
  static Object share(PyObject* object) {
    Py_IncRef(object);
    return Object(object);
  }
  Object(Object&& other) noexcept : object_(other.release()) {}
  Object& operator=(Object&& other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Object() { Py_DecRef(object_); }

  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }

 private:
  explicit Object(PyObject* object) : object_(object) {}

  PyObject* object_ = nullptr;
};

/// Any thread may drop it, with or without the lock.
using SharedObject = std::shared_ptr<PyObject>;
SharedObject shared(Object object);

/// Holds Python's lock, on any thread.
class Locked {
 public:
  Locked() : before_(PyGILState_Ensure()) {}
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked() { PyGILState_Release(before_); }

 private:
  PyGILState_STATE before_;
};

/// Carries a Python exception through C++, which may call Python again on the way.
class PythonError : public std::runtime_error {
 public:
  /// Takes the exception that is set.
  static PythonError fetch();
  void restore() const;
  bool is(PyObject* type) const { return PyErr_GivenExceptionMatches(exception_.get(), type) != 0; }
  PyObject* exception() const { return exception_.get(); }
  /// For one that C++ may have to print.
  PythonError described_as(const std::string& text) const { return {exception_, text}; }

 private:
  PythonError(SharedObject exception, const std::string& text)
      : std::runtime_error(text), exception_(std::move(exception)) {}

  SharedObject exception_;
};

/// Sets the Python exception that stands for this one.
void raise_in_python(const std::exception& error);
/// The classes that it uses, and whether a ConfigError ends the script instead.
struct ErrorClasses {
  PyObject* error = nullptr;
  PyObject* config_error = nullptr;
  bool script_expects_none = false;
};
inline constinit ErrorClasses error_classes;

/// The body of a function that Python calls. It returns an Object, or nothing for None.
template <class Body>
PyObject* for_python(const Body& body) {
  // Not `catch (...)`: Python ends a daemon thread by unwinding it.
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return Object::share(Py_None).release();
    } else {
      return body().release();
    }
  } catch (const std::exception& error) {
    raise_in_python(error);
    return nullptr;
  }
}

template <class... Targets>
void parse(PyObject* arguments, const char* format, Targets*... targets) {
  if (PyArg_ParseTuple(arguments, format, targets...) == 0) throw PythonError::fetch();
}

inline Object attribute(PyObject* object, const char* name) {
  return Object::take(PyObject_GetAttrString(object, name));
}
inline Object boolean(bool value) { return Object::share(value ? Py_True : Py_False); }
/// It lives for ever. Looking a name up by it is several times as fast as by its characters.
inline PyObject* interned(const char* name) { return PyUnicode_InternFromString(name); }
/// Valid as long as the object.
std::string_view text_of(PyObject* text);
Object text_object(std::string_view text);

template <class Use>
void for_each(PyObject* items, const Use& use) {
  const Object all = Object::take(PySequence_Tuple(items));
  for (Py_ssize_t i = 0; i < PyTuple_Size(all.get()); ++i) use(PyTuple_GetItem(all.get(), i));
}

/// Calls a function of ours or a callback, which torch.compile must not take for part of the model.
Object call_uncompiled(PyObject* function, PyObject* arguments = nullptr);
/// torch's `set_eval_frame`, with which it does so.
inline constinit PyObject* set_frame_compiler = nullptr;

}  // namespace looptap::python
