// Passes the work of checkpoints to `_looptap.checkpoints`, since only Python can read and set a
// script's optimizers, schedulers and generators.
#include "bridge/state.hpp"

#include <array>
#include <looptap/plugin/files/atomic_file.hpp>

#include "bridge/run_bridge.hpp"
#include "cpython/following.hpp"
#include "cpython/runs.hpp"
#include "cpython/values.hpp"
#include "support/files/checkpoint_names.hpp"

namespace looptap::python {
namespace {

Object dict_of(const Position& position) {
  Object dict = Object::take(PyDict_New());
  bridge::visit_position(position, [&](const char* name, auto value) {
    PyDict_SetItemString(dict.get(), name, object_of(Arg(name, value).value).get());
  });
  return dict;
}

template <class... Arguments>
Object call_keeper(const char* method, const char* format, Arguments... arguments) {
  try {
    const Object module = Object::take(PyImport_ImportModule("_looptap.checkpoints"));
    return call_uncompiled(attribute(module.get(), method).get(),
                           Object::take(Py_BuildValue(format, arguments...)).get());
  } catch (const PythonError& error) {
    // Ctrl-C is meant for the script, and has only happened to come here.
    if (error.is(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
    const bool is_ours = error.is(error_classes.error);
    const Object text = Object::take((is_ours ? PyObject_Str : PyObject_Repr)(error.exception()));
    throw Error(std::string(text_of(text.get())));
  }
}

class ScriptsState final : public bridge::State {
 public:
  bool is_unmodified() override {
    const Locked locked;
    return call_keeper("is_unmodified", "()").get() == Py_True;
  }
  void check() override {
    const Locked locked;
    call_keeper("check", "()");
  }
  void save(const bridge::Saving& saving) override {
    const std::filesystem::path path = rank_part(saving.file, saving.rank);
    try {
      AtomicFile file(path.parent_path());
      write(file.temporary_path(), saving);
      file.publish_durably(path);
    } catch (const std::runtime_error& error) {
      throw Error("cannot save " + path.string() + ": " + error.what());
    }
  }
  bridge::Resumed restore(const std::filesystem::path& file, std::int64_t rank) override {
    const Locked locked;
    const Object result =
        call_keeper("restore", "(yyl)", file.c_str(), rank_part(file, rank).c_str(), rank);
    PyObject* position = nullptr;
    const char* note = nullptr;
    parse(result.get(), "O!s", &PyDict_Type, &position, &note);
    bridge::Resumed resumed{{}, note};
    bridge::visit_position(resumed.position, [&]<class Field>(const char* name, Field& field) {
      const Object value = Object::take(PyMapping_GetItemString(position, name));
      field = static_cast<Field>(PyFloat_AsDouble(value.get()));
    });
    return resumed;
  }
  void load_weights(const std::filesystem::path& file) override {
    const Locked locked;
    call_keeper("load_weights", "(y)", file.c_str());
  }
  std::int64_t count_changes() override {
    const Locked locked;
    const std::int64_t steps = current_run() ? bridge::of(*current_run()).position().batch : 0;
    return PyLong_AsLongLong(call_keeper("count_changes", "(l)", steps).get());
  }

 private:
  static void write(const std::filesystem::path& file, const bridge::Saving& saving) {
    const Locked locked;
    const Object notes = Object::take(PyDict_New());
    for (const looptap_arg& note : std::span(saving.options.notes, saving.options.note_count))
      PyDict_SetItemString(notes.get(), note.name, object_of(note.value).get());
    call_keeper("save", "(yOlOO)", file.c_str(), dict_of(saving.position).get(), saving.rank,
                notes.get(), boolean(saving.is_amendment).get());
  }
};

/// Only for the script's own calls, since it shows that the script counts from the position. The
/// first call may resume the run.
Object position(PyObject* /*arguments*/) {
  binding_for_call();  // so that the script's models are known by then
  const std::shared_ptr<Run> run = current_run();
  if (!run) throw Error("no run is open");
  return dict_of(run->position());
}

Object begin_pass(PyObject* arguments) {
  const char* loader = nullptr;
  parse(arguments, "s", &loader);
  binding_for_call();
  const std::shared_ptr<Run> run = current_run();
  if (!run) throw Error("no run is open");
  return dict_of(bridge::of(*run).begin_pass(loader));
}

void release_parameters(PyObject* /*arguments*/) {
  if (following.is_on) following.binding->release_parameters(*current_run());
}

/// Calls torch's function that swaps two tensors, which refuses those with weak references.
void swap_tensors(PyObject* arguments) {
  PyObject* real = nullptr;
  PyObject* one = nullptr;
  PyObject* other = nullptr;
  parse(arguments, "OOO", &real, &one, &other);
  const auto swap = [&] { Object::take(PyObject_CallFunctionObjArgs(real, one, other, nullptr)); };
  if (following.binding == nullptr || tensor_of(one) == nullptr || tensor_of(other) == nullptr)
    return swap();
  following.binding->without_weak_references(std::array{tensor_of(one), tensor_of(other)}, swap);
}

}  // namespace

bridge::State& scripts_state() {
  static ScriptsState state;
  return state;
}

PyMethodDef* state_functions() {
  static std::array all{function<position>("position"), function<begin_pass>("begin_pass"),
                        function<release_parameters>("release_parameters"),
                        function<swap_tensors>("swap_tensors"), PyMethodDef{}};
  return all.data();
}

}  // namespace looptap::python
