// Sees the script call modules, loaders and the autograd engine. It replaces the C functions behind
// those calls, since torch.compile would trace a wrapper or a hook that is written in Python.
#include <algorithm>
#include <array>

#include "cpython/following.hpp"
#include "cpython/slot.hpp"
#include "cpython/values.hpp"

namespace looptap::python {
namespace {

constinit Slot<ternaryfunc> call_slot = slot_for_calls;
constinit Slot<getiterfunc> iter_slot{Py_tp_iter, 216};
constinit Slot<iternextfunc> next_slot{Py_tp_iternext, 224};

constinit PyObject* module_class = nullptr;
constinit PyObject* wrapped_names = nullptr;  // by the wrappers' classes
constinit PyCFunctionWithKeywords real_run_backward = nullptr;
constinit std::array<PyCFunction, 4> real_waits{};

// ---- Modules ----

class ModuleCall final : public bridge::ScriptModuleCall {
 public:
  ModuleCall(PyObject* module, PyObject* arguments, PyObject* keywords)
      : module_(module), arguments_(arguments), keywords_(keywords) {}

  void add_inputs(bridge::ScriptTensors& tensors) const override {
    add_tensors(arguments_, tensors);
    if (keywords_ != nullptr) add_tensors(keywords_, tensors);
  }
  void run() override { result = Object::take(call_slot.real(module_, arguments_, keywords_)); }
  void add_outputs(bridge::ScriptTensors& tensors) const override {
    add_tensors(result.get(), tensors);
  }

  Object result;

 private:
  PyObject* module_;
  PyObject* arguments_;
  PyObject* keywords_;
};

/// DistributedDataParallel and torch.compile wrap a model, and their call counts as the model's.
PyObject* unwrapped(PyObject* module) {
  static PyObject* const children_name = interned("_modules");
  PyObject* name = PyDict_GetItem(wrapped_names, reinterpret_cast<PyObject*>(Py_TYPE(module)));
  if (name == nullptr) return module;
  PyObject* inner =
      PyDict_GetItem(Object::take(PyObject_GetAttr(module, children_name)).get(), name);
  return inner != nullptr ? unwrapped(inner) : module;
}

PyObject* call_module(PyObject* module, PyObject* arguments, PyObject* keywords) {
  if (!following.is_on && !following.is_due && !following.wants_modules)
    return call_slot.real(module, arguments, keywords);
  return for_python([&] {
    ModuleCall call(module, arguments, keywords);
    // What is due comes first, since it may find that the search for models has fallen behind.
    if (following.is_due && !following.wants_modules) binding_for_call();
    if (following.wants_modules && !has_life(unwrapped(module))) settle(unwrapped(module));
    bridge::ScriptBinding* binding = binding_for_call();
    binding != nullptr ? binding->call_module(unwrapped(module), call) : call.run();
    return std::move(call.result);
  });
}

void tap_modules(PyObject* arguments) {
  PyObject* classes = nullptr;
  PyObject* wrappers = nullptr;
  parse(arguments, "OOO!", &module_class, &classes, &PyDict_Type, &wrappers);
  Py_DecRef(std::exchange(wrapped_names, Object::share(wrappers).release()));
  call_slot.replace(module_class, call_module);
  for_each(classes, [](PyObject* each) { call_slot.replace(each, call_module); });
}

/// Assigning to `Module.__call__`, as torch.fx does for a moment, resets the slot of every class.
void check_module_taps() {
  if (following.is_on && module_class != nullptr && call_slot.in(module_class) != call_module)
    following.is_due = true;
}

// ---- Loaders ----

template <auto& slot>
PyObject* fetch_batch(PyObject* loader) {
  if (!following.is_on && !following.is_due) return slot.real(loader);
  return for_python([&] {
    Object batch;
    const auto fetch = [&] { batch = Object::take(slot.real(loader)); };
    check_module_taps();
    bridge::ScriptBinding* binding = binding_for_call();
    binding != nullptr ? binding->fetch_batch(fetch) : fetch();
    return batch;
  });
}

void tap_loaders(PyObject* arguments) {
  PyObject* loaders = nullptr;
  PyObject* iterators = nullptr;
  parse(arguments, "OO", &loaders, &iterators);
  for_each(loaders, [](PyObject* each) { iter_slot.replace(each, fetch_batch<iter_slot>); });
  for_each(iterators, [](PyObject* each) { next_slot.replace(each, fetch_batch<next_slot>); });
}

// ---- Functions of torch's that are written in C ----

/// Gives the real one.
PyCFunction replace_function(PyObject* arguments, int flags, PyCFunction ours) {
  PyObject* function = nullptr;
  parse(arguments, "O", &function);
  // A function's definition is its first field, and the method of a class shares that. In the
  // method, it follows the class and two names.
  const bool is_method = Py_TYPE(function) == &PyMethodDescr_Type;
  if (!is_method && !PyCFunction_Check(function)) throw Error("looptap does not know this torch");
  PyMethodDef* definition = reinterpret_cast<PyMethodDef**>(function + 1)[is_method ? 3 : 0];
  if (definition->ml_flags != flags)
    throw Error(std::string("looptap does not know this torch's ") + definition->ml_name);
  return std::exchange(definition->ml_meth, ours);
}

bridge::ScriptPass read_pass(PyObject* arguments, PyObject* keywords) {
  static PyObject* const stores_name = interned("accumulate_grad");
  const auto tensors_at = [&](Py_ssize_t index) {
    std::vector<bridge::ScriptTensor> tensors;
    PyObject* items = PyTuple_GetItem(arguments, index);
    for (Py_ssize_t i = 0; PyTuple_Check(items) && i < Py_SIZE(items); ++i) {
      if (void* tensor = tensor_of(PyTuple_GetItem(items, i))) tensors.push_back(tensor);
    }
    return tensors;
  };
  return {tensors_at(0), tensors_at(4),
          keywords != nullptr && PyDict_GetItem(keywords, stores_name) == Py_True,
          PyTuple_GetItem(arguments, 3) == Py_True};
}

PyObject* run_backward(PyObject* engine, PyObject* arguments, PyObject* keywords) {
  return for_python([&] {
    Object result;
    const auto run = [&] { result = Object::take(real_run_backward(engine, arguments, keywords)); };
    // A loop without an optimizer shows only here that it trains.
    if (!std::exchange(following.has_seen_pass, true)) following.is_due = true;
    check_module_taps();
    bridge::ScriptBinding* binding = Py_SIZE(arguments) >= 5 ? binding_for_call() : nullptr;
    binding != nullptr ? binding->run_pass(read_pass(arguments, keywords), run) : run();
    return result;
  });
}

void tap_backward(PyObject* arguments) {
  real_run_backward = function_cast<PyCFunctionWithKeywords>(replace_function(
      arguments, METH_VARARGS | METH_KEYWORDS, function_cast<PyCFunction>(run_backward)));
}

template <std::size_t index>
PyObject* synchronize(PyObject* self, PyObject* none) {
  return for_python([&] {
    Object result;
    const auto wait = [&] { result = Object::take(real_waits[index](self, none)); };
    following.is_on ? following.binding->wait_for_device(wait) : wait();
    return result;
  });
}

void want_modules(PyObject* arguments) {
  int is_wanted = 0;
  parse(arguments, "p", &is_wanted);
  following.wants_modules = is_wanted != 0;
}

Object has_seen_pass(PyObject* /*arguments*/) { return boolean(following.has_seen_pass); }

Object knows(PyObject* arguments) {
  PyObject* module = nullptr;
  parse(arguments, "O", &module);
  return boolean(has_life(module));
}

void tap_wait(PyObject* arguments) {
  static constexpr std::array<PyCFunction, real_waits.size()> ours{synchronize<0>, synchronize<1>,
                                                                   synchronize<2>, synchronize<3>};
  static constinit std::size_t next = 0;
  real_waits.at(next) = replace_function(arguments, METH_NOARGS, ours.at(next));
  ++next;
}

}  // namespace

void settle(PyObject* unknown) {
  following.is_due = false;
  const Object arguments = Object::take(PyTuple_Pack(1, unknown));
  const auto call = [&] {
    const bool is_put_off = call_uncompiled(following.settle, arguments.get()).get() == Py_True;
    following.is_due = is_put_off;
  };
  following.is_on ? following.binding->as_own_time(call) : call();
}

bridge::ScriptBinding* binding_for_call() {
  if (following.binding != nullptr && following.binding->is_tracing()) return nullptr;
  if (following.is_due) settle(Py_None);
  if (!following.is_on) return nullptr;
  end_failed_update();
  return following.binding;
}

PyMethodDef* tap_functions() {
  static std::array all{
      function<tap_modules>("tap_modules"),     function<tap_loaders>("tap_loaders"),
      function<tap_backward>("tap_backward"),   function<tap_wait>("tap_wait"),
      function<want_modules>("want_modules"),   function<knows>("knows"),
      function<has_seen_pass>("has_seen_pass"), PyMethodDef{}};
  return all.data();
}

}  // namespace looptap::python
