// Follows the steps of optimizers, of which torch's hooks tell the beginning and the end.
#include <array>
#include <optional>
#include <thread>

#include "cpython/following.hpp"
#include "cpython/slot.hpp"
#include "cpython/values.hpp"

namespace looptap::python {
namespace {

/// Fails the usual update that it stands for, unless it is released.
struct FailUpdate {
  void operator()(bridge::ScriptBinding* binding) const { binding->end_usual_update(false); }
};

struct OpenUpdate {
  std::unique_ptr<bridge::ScriptUpdate> update;
  PyObject* optimizer;
  Object frame;                                                // that called the hook
  std::unique_ptr<bridge::ScriptBinding, FailUpdate> usual{};  // in place of `update`
  std::thread::id thread = std::this_thread::get_id();
};

struct Updates {
  std::optional<OpenUpdate> open;
  bridge::ScriptOptimizer latest{};
  std::int64_t begun = 0;
};

Updates& updates() {
  static auto* const instance = new Updates;  // never freed: Python ends first
  return *instance;
}

OpenUpdate* open_update() {
  std::optional<OpenUpdate>& open = updates().open;
  return open && open->thread == std::this_thread::get_id() ? &*open : nullptr;
}

OpenUpdate take(OpenUpdate& open) {
  OpenUpdate taken = std::move(open);
  updates().open.reset();
  return taken;
}

bool is_running(PyObject* frame) {
  Object at = Object::share(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (at.get() != nullptr && at.get() != Py_None && at.get() != frame)
    at = attribute(at.get(), "f_back");
  return at.get() == frame;
}

/// It reuses the memory of the last one. That is taken out meanwhile, since callbacks let other
/// threads run.
template <class Use>
void with_view(PyObject* optimizer, const Use& use) {
  bridge::ScriptOptimizer view = std::exchange(updates().latest, {});
  read_optimizer(optimizer, view);
  use(view);
  updates().latest = std::move(view);
}

void see_optimizer(PyObject* arguments) {
  PyObject* optimizer = nullptr;
  parse(arguments, "O", &optimizer);
  with_view(optimizer, [](const auto& view) { following.binding->see_optimizer(view); });
}

/// Returns whether it is followed.
Object begin_update(PyObject* arguments) {
  PyObject* optimizer = nullptr;
  PyObject* frame = nullptr;
  int has_closure = 0;
  parse(arguments, "OOp", &optimizer, &frame, &has_closure);
  ++updates().begun;
  bridge::ScriptBinding* binding = binding_for_call();
  if (binding == nullptr) return boolean(false);
  if (const OpenUpdate* outer = open_update(); outer != nullptr) {
    // One optimizer is a part of another, so no step must wait for it to have its turn.
    if (outer->optimizer != optimizer) end_life(optimizer);
    return boolean(false);
  }
  if (!has_life(optimizer)) settle(optimizer);
  std::unique_ptr<bridge::ScriptUpdate> update;
  with_view(optimizer, [&](const auto& view) { update = binding->begin_update(view); });
  if (!update) return boolean(false);
  if (has_closure == 0) update->enter_phase();
  updates().open = {std::move(update), optimizer, Object::share(frame)};
  return boolean(true);
}

Object run_closure(PyObject* arguments) {
  PyObject* closure = nullptr;
  parse(arguments, "O", &closure);
  Object loss;
  const auto run = [&] { loss = Object::take(PyObject_CallNoArgs(closure)); };
  if (OpenUpdate* open = following.is_on ? open_update() : nullptr;
      open != nullptr && open->update) {
    // Taken out meanwhile: the closure may step another optimizer, and its exception ends this one.
    OpenUpdate outer = take(*open);
    outer.update->run_closure(run);
    updates().open = std::move(outer);
  } else {
    run();
  }
  return loss;
}

void end_update(PyObject* arguments) {
  PyObject* frame = nullptr;
  int is_skipped = 0;
  parse(arguments, "Op", &frame, &is_skipped);
  OpenUpdate* open = following.is_on ? open_update() : nullptr;
  if (open == nullptr || open->frame.get() != frame) return;
  OpenUpdate ended = take(*open);
  with_view(ended.optimizer,
            [&](const auto& view) { ended.update->finish(view, is_skipped != 0); });
}

// The hooks are objects whose `__call__` is written in Python, so that torch.compile can trace it.
// A usual light step gets no further than these two, which take the place of their C functions.

constinit Slot<ternaryfunc> hook_slot = slot_for_calls;

/// `arguments` are the optimizer, and the arguments and keywords of its step.
bool is_plain_step(PyObject* arguments) {
  static PyObject* const overflow_name = interned("found_inf");
  if (Py_SIZE(arguments) != 3 || PyTuple_Size(PyTuple_GetItem(arguments, 1)) != 1 ||
      PyDict_Size(PyTuple_GetItem(arguments, 2)) != 0)
    return false;
  // A fused optimizer that is given this may skip its update.
  const Object fields =
      Object::take(PyObject_GenericGetDict(PyTuple_GetItem(arguments, 0), nullptr));
  return PyDict_Contains(fields.get(), overflow_name) == 0;
}

PyObject* calling_frame() { return reinterpret_cast<PyObject*>(PyEval_GetFrame()); }

PyObject* call_before_step(PyObject* hook, PyObject* arguments, PyObject* keywords) {
  return for_python([&] {
    bridge::ScriptBinding* binding = following.binding;
    PyObject* optimizer = PyTuple_GetItem(arguments, 0);
    if (!following.is_on || following.is_due || updates().open || !is_plain_step(arguments) ||
        binding->is_tracing() || !binding->begin_usual_update(optimizer))
      return Object::take(hook_slot.real(hook, arguments, keywords));
    ++updates().begun;
    updates().open = {nullptr, optimizer, Object::share(calling_frame()), {binding, {}}};
    return Object::share(Py_None);
  });
}

PyObject* call_after_step(PyObject* hook, PyObject* arguments, PyObject* keywords) {
  OpenUpdate* open = following.is_on ? open_update() : nullptr;
  if (open == nullptr || !open->usual || open->frame.get() != calling_frame())
    return hook_slot.real(hook, arguments, keywords);
  return for_python([&] { take(*open).usual.release()->end_usual_update(true); });
}

void tap_step_hooks(PyObject* arguments) {
  PyObject* before = nullptr;
  PyObject* after = nullptr;
  parse(arguments, "OO", &before, &after);
  hook_slot.replace(before, call_before_step);
  hook_slot.replace(after, call_after_step);
}

Object updates_begun(PyObject* /*arguments*/) {
  return Object::take(PyLong_FromLongLong(updates().begun));
}

/// A GradScaler has left out an optimizer's step.
void skip_update(PyObject* arguments) {
  PyObject* optimizer = nullptr;
  parse(arguments, "O", &optimizer);
  bridge::ScriptBinding* binding = binding_for_call();
  if (binding == nullptr || !has_life(optimizer)) return;
  with_view(optimizer, [&](const auto& view) {
    if (const auto update = binding->begin_update(view)) update->finish(view, true);
  });
}

void see_scaled_loss(PyObject* arguments) {
  PyObject* scaled = nullptr;
  PyObject* loss = nullptr;
  parse(arguments, "OO", &scaled, &loss);
  if (following.is_on && tensor_of(scaled) != nullptr && tensor_of(loss) != nullptr)
    following.binding->see_scaled_loss(tensor_of(scaled), tensor_of(loss));
}

/// Whether a call of zero_grad would tell the binding nothing just now.
PyObject* is_zero_grad_usual(PyObject* /*module*/, PyObject* /*none*/) {
  return PyBool_FromLong(static_cast<long>(
      !following.is_on || (!updates().open && following.binding->see_usual_zero_grad())));
}

/// It calls the real method of an optimizer or a module.
Object zero_grad(PyObject* arguments) {
  PyObject* real = nullptr;
  PyObject* given = nullptr;
  PyObject* keywords = nullptr;
  parse(arguments, "OO!O", &real, &PyTuple_Type, &given, &keywords);
  Object result;
  const auto zero = [&] { result = Object::take(PyObject_Call(real, given, keywords)); };
  bridge::ScriptBinding* binding = binding_for_call();
  binding != nullptr&& Py_SIZE(given) > 0 ? binding->zero_grad(PyTuple_GetItem(given, 0), zero)
                                          : zero();
  return result;
}

}  // namespace

void end_failed_update() {
  OpenUpdate* open = open_update();
  if (open != nullptr && !is_running(open->frame.get())) take(*open);
}

PyMethodDef* update_functions() {
  static std::array all{function<see_optimizer>("see_optimizer"),
                        function<begin_update>("begin_update"),
                        function<run_closure>("run_closure"),
                        function<end_update>("end_update"),
                        function<tap_step_hooks>("tap_step_hooks"),
                        function<updates_begun>("updates_begun"),
                        function<skip_update>("skip_update"),
                        function<see_scaled_loss>("see_scaled_loss"),
                        PyMethodDef{"is_zero_grad_usual", is_zero_grad_usual, METH_NOARGS, nullptr},
                        function<zero_grad>("zero_grad"),
                        PyMethodDef{}};
  return all.data();
}

}  // namespace looptap::python
