// Reads a script's tensors, models and optimizers into the forms that the binding takes.
#pragma once

#include "bridge/script.hpp"
#include "cpython/objects.hpp"

namespace looptap::python {

/// Learns from a sample how an object of `tensor_class` holds its tensor. Throws Error.
void learn_tensors(PyObject* tensor_class, PyObject* sample);
/// Null if it is no tensor.
bridge::ScriptTensor tensor_of(PyObject* object);
/// Learns from a sample how a DTensor holds its local part. Throws Error.
void learn_shards(PyObject* sample);
/// As bridge::Interpreter has them.
bool has_shards() noexcept;
const bridge::ScriptTensor* shard_of(void* object) noexcept;
/// Adds the tensors in it, named by their places among its tuples, lists and dicts.
void add_tensors(PyObject* value, bridge::ScriptTensors& tensors);

/// A bool, a number or text.
Object object_of(const looptap_value& value);

bridge::ScriptLife life_of(PyObject* object);
bool has_life(PyObject* object);
/// From now on, the binding takes it for destroyed.
void end_life(PyObject* object);
void end_all_lives();

/// From what `_looptap.models.describe` gives.
bridge::ScriptModel read_model(PyObject* description);
/// It reuses the memory that `optimizer` has.
void read_optimizer(PyObject* object, bridge::ScriptOptimizer& optimizer);

}  // namespace looptap::python
