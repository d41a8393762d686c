#include "cpython/values.hpp"

#include <atomic>
#include <cmath>
#include <looptap/plugin/text.hpp>
#include <unordered_map>

#include "cpython/code_objects.hpp"
#include "support/text/module_names.hpp"

namespace looptap::python {
namespace {

constinit PyTypeObject* tensor_type = nullptr;
constinit std::size_t tensor_field = 0;
constinit std::atomic<PyTypeObject*> sharded_type{nullptr};
constinit std::size_t shard_field = 0;

struct Life {
  Object watcher;  // a weak reference, whose callback ends it
  std::shared_ptr<char> token = std::make_shared<char>();
};

std::unordered_map<void*, Life>& lives() {
  static auto* const all = new std::unordered_map<void*, Life>;  // never freed: Python ends first
  return *all;
}

void add_tensors_at(PyObject* value, const std::string& place, int depth,
                    bridge::ScriptTensors& tensors) {
  // A model may be passed any of the script's data, which can be huge or hold itself.
  constexpr int deepest = 5;
  constexpr Py_ssize_t longest = 1024;
  if (void* tensor = tensor_of(value)) return void(tensors.emplace_back(place, tensor));
  if (depth == deepest) return;
  if (PyDict_Check(value) && PyDict_Size(value) <= longest) {
    PyObject* key = nullptr;
    PyObject* item = nullptr;
    for (Py_ssize_t next = 0; PyDict_Next(value, &next, &key, &item) != 0;) {
      if (!PyUnicode_Check(key) && !PyLong_Check(key)) continue;
      const Object name = Object::take(PyObject_Str(key));
      add_tensors_at(item, join_path(place, text_of(name.get())), depth + 1, tensors);
    }
  } else if (const bool is_tuple = PyTuple_Check(value); is_tuple || PyList_Check(value)) {
    for (Py_ssize_t i = 0; i < std::min(Py_SIZE(value), longest); ++i) {
      add_tensors_at(is_tuple ? PyTuple_GetItem(value, i) : PyList_GetItem(value, i),
                     join_path(place, std::to_string(i)), depth + 1, tensors);
    }
  }
}

void read_group(PyObject* object, bridge::ScriptOptimizer::Group& group) {
  static PyObject* const parameters_key = interned("params");
  static PyObject* const rate_key = interned("lr");
  group.parameters.clear();
  for_each(Object::take(PyObject_GetItem(object, parameters_key)).get(), [&](PyObject* each) {
    if (void* tensor = tensor_of(each)) group.parameters.push_back(tensor);
  });
  PyObject* rate = PyDict_GetItem(object, rate_key);
  const bool is_number = rate != nullptr && (PyFloat_Check(rate) || PyLong_Check(rate));
  group.learning_rate = is_number ? PyFloat_AsDouble(rate) : NAN;
  group.learning_rate_tensor = rate != nullptr && !is_number ? tensor_of(rate) : nullptr;
}

}  // namespace

void learn_tensors(PyObject* tensor_class, PyObject* sample) {
  const void* tensor = PyLong_AsVoidPtr(attribute(sample, "_cdata").get());
  tensor_field = find_field(reinterpret_cast<Address>(sample), 64,
                            static_cast<const void*>(&tensor), sizeof(tensor));
  tensor_type = reinterpret_cast<PyTypeObject*>(tensor_class);
}

bridge::ScriptTensor tensor_of(PyObject* object) {
  void* tensor = nullptr;
  if (PyType_IsSubtype(Py_TYPE(object), tensor_type) != 0) {
    read_memory(reinterpret_cast<Address>(object) + tensor_field, static_cast<void*>(&tensor),
                sizeof(tensor), false);
  }
  return tensor;
}

void learn_shards(PyObject* sample) {
  if (has_shards()) return;
  const Object shard = attribute(sample, "_local_tensor");
  const void* address = shard.get();
  shard_field = find_field(reinterpret_cast<Address>(sample), 256,
                           static_cast<const void*>(&address), sizeof(address));
  sharded_type = Py_TYPE(sample);
}

bool has_shards() noexcept { return sharded_type != nullptr; }

const bridge::ScriptTensor* shard_of(void* object) noexcept {
  if (object == nullptr || Py_TYPE(static_cast<PyObject*>(object)) != sharded_type) return nullptr;
  const char* shard = *reinterpret_cast<char**>(static_cast<char*>(object) + shard_field);
  return shard != nullptr ? reinterpret_cast<const bridge::ScriptTensor*>(shard + tensor_field)
                          : nullptr;
}

void add_tensors(PyObject* value, bridge::ScriptTensors& tensors) {
  add_tensors_at(value, "", 0, tensors);
}

Object object_of(const looptap_value& value) {
  if (value.type == LOOPTAP_TEXT) return text_object(value.text);
  if (value.type == LOOPTAP_BOOL) return boolean(value.integer != 0);
  return Object::take(value.type == LOOPTAP_FLOAT ? PyFloat_FromDouble(value.number)
                                                  : PyLong_FromLongLong(value.integer));
}

bridge::ScriptLife life_of(PyObject* object) {
  static PyMethodDef ends{"end_life",
                          [](PyObject* address, PyObject* /*watcher*/) {
                            return for_python([&] { lives().erase(PyLong_AsVoidPtr(address)); });
                          },
                          METH_O, nullptr};
  if (const auto known = lives().find(object); known != lives().end()) return known->second.token;
  const Object address = Object::take(PyLong_FromVoidPtr(object));
  const Object callback = Object::take(PyCFunction_NewEx(&ends, address.get(), nullptr));
  Life life{Object::take(PyWeakref_NewRef(object, callback.get()))};
  return lives().emplace(object, std::move(life)).first->second.token;
}

bool has_life(PyObject* object) { return lives().contains(object); }

void end_life(PyObject* object) { lives().erase(object); }

void end_all_lives() { lives().clear(); }

bridge::ScriptModel read_model(PyObject* description) {
  bridge::ScriptModel model;
  for_each(description, [&](PyObject* entry) {
    PyObject* object = nullptr;
    const char* type = nullptr;
    int has_forward = 0;
    int is_torchscript = 0;
    PyObject* parameters = nullptr;
    PyObject* buffers = nullptr;
    PyObject* children = nullptr;
    parse(entry, "OspOOOp", &object, &type, &has_forward, &parameters, &buffers, &children,
          &is_torchscript);
    bridge::ScriptModule module{
        object, life_of(object), type, has_forward != 0, is_torchscript != 0, {}, {}, {}};
    add_tensors(parameters, module.parameters);
    add_tensors(buffers, module.buffers);
    for_each(children, [&](PyObject* child) {
      const char* name = nullptr;
      Py_ssize_t index = 0;
      parse(child, "sn", &name, &index);
      module.children.emplace_back(name, index);
    });
    model.push_back(std::move(module));
  });
  return model;
}

void read_optimizer(PyObject* object, bridge::ScriptOptimizer& optimizer) {
  static PyObject* const groups_name = interned("param_groups");
  if (optimizer.address != object || optimizer.life.expired()) {
    optimizer.address = object;
    optimizer.life = life_of(object);
    optimizer.type =
        text_of(attribute(reinterpret_cast<PyObject*>(Py_TYPE(object)), "__name__").get());
  }
  std::size_t count = 0;
  for_each(Object::take(PyObject_GetAttr(object, groups_name)).get(), [&](PyObject* group) {
    if (count == optimizer.groups.size()) optimizer.groups.emplace_back();
    read_group(group, optimizer.groups[count++]);
  });
  optimizer.groups.resize(count);
}

}  // namespace looptap::python
