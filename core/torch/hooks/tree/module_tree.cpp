#include "torch/hooks/tree/module_tree.hpp"

#include <torch/csrc/jit/api/module.h>
#include <torch/nn/module.h>
#include <torch/nn/modules/container/sequential.h>

#include "support/text/module_names.hpp"
#include "torch/hooks/tree/script_taps.hpp"
#include "torch/tensors/script_tensors.hpp"

namespace looptap::hooks {
namespace {

template <class Items>
Tensors defined_tensors(const Items& items) {
  Tensors tensors;
  for (const auto& [name, tensor] : items) {
    if (tensor.defined()) tensors.push_back({name, tensor});
  }
  return tensors;
}

ModelState state_of(const torch::nn::Module& module) {
  return {defined_tensors(module.named_parameters().pairs()),
          defined_tensors(module.named_buffers().pairs())};
}

void add_child(ModuleNode& node, const ModuleNode& child) {
  ++node.children;
  node.descendants.insert(&child);
  node.descendants.insert(child.descendants.begin(), child.descendants.end());
}

/// Adds those of a module, and of all below it.
void add_state(const bridge::ScriptModel& model, std::size_t index, const std::string& path,
               ModelState& state) {
  for (const auto& [name, tensor] : visible_tensors(model[index].parameters))
    state.parameters.push_back({join_path(path, name), tensor});
  for (const auto& [name, tensor] : visible_tensors(model[index].buffers))
    state.buffers.push_back({join_path(path, name), tensor});
  for (const auto& [name, child] : model[index].children)
    add_state(model, child, join_path(path, name), state);
}

}  // namespace

std::string short_type(std::string name) {
  name.resize(std::min(name.size(), name.find('<')));
  name.erase(0, name.rfind(':') + 1);
  if (name.size() > 4 && name.ends_with("Impl")) name.resize(name.size() - 4);
  return name;
}

ModuleTree::ModuleTree(Model model, bool hooked) {
  if (torch::nn::Module* eager = model.eager_) {
    root_ = eager;
    add(*eager, "", nullptr);
    const ModelState first = state_of(*eager);
    read_state_ = [life = by_address_.at(eager).life, parameters = weak(first.parameters),
                   buffers = weak(first.buffers)] {
      const std::shared_ptr<torch::nn::Module> current = life.lock();
      return current ? state_of(*current) : ModelState{living(parameters), living(buffers)};
    };
    return;
  }
  torch::jit::Module& script = *model.script_;
  if (hooked) add_script_taps(script);
  root_ = script._ivalue().get();
  add(script, "", nullptr);
  read_state_ = [script] {
    return ModelState{defined_tensors(script.named_parameters()),
                      defined_tensors(script.named_buffers())};
  };
}

std::shared_ptr<const ModuleTree> ModuleTree::of_untapped(torch::jit::Module& model) {
  auto tree = std::make_shared<ModuleTree>(model, false);
  const ModelState first = tree->state();
  tree->read_state_ = [parameters = weak(first.parameters), buffers = weak(first.buffers)] {
    return ModelState{living(parameters), living(buffers)};
  };
  tree->is_untapped_ = true;
  // A weak reference to the object would keep its weights. A loaded model has a class of its own.
  for (auto& [address, entry] : tree->by_address_) {
    entry.life = ModuleLife(std::weak_ptr<const void>(model.type()));
    entry.node->has_hidden_children = entry.node->children > 0;
  }
  return tree;
}

ModuleTree::ModuleTree(const bridge::ScriptModel& model)
    : root_(model.front().address), is_interpreted_(true) {
  add(model, 0, "", nullptr);
  ModelState first;
  add_state(model, 0, "", first);
  read_state_ = [parameters = weak(first.parameters), buffers = weak(first.buffers)] {
    return ModelState{living(parameters), living(buffers)};
  };
}

ModuleNode& ModuleTree::add_node(const void* address, ModuleInfo info, const ModuleNode* parent) {
  ModuleNode& node = nodes_.emplace_back();
  static_cast<ModuleInfo&>(node) = std::move(info);
  node.address = address;
  node.index = nodes_.size() - 1;
  node.parent = parent;
  node.depth = parent != nullptr ? parent->depth + 1 : 0;
  by_address_[address] = {&node};
  return node;
}

const ModuleNode& ModuleTree::add(torch::nn::Module& module, const std::string& path,
                                  const ModuleNode* parent) {
  if (const ModuleNode* known = find(&module)) return *known;
  // A module keeps the name that it had when first asked, which for an LSTM is its base class's.
  const bool is_built_in = module.name().starts_with("torch::nn::");
  const std::string class_name = short_type(c10::demangle(typeid(module).name()));
  ModuleNode& node = add_node(
      &module, {path, is_built_in ? class_name : short_type(module.name()), &module}, parent);
  node.class_name = class_name;
  node.parameters = weak(defined_tensors(module.named_parameters(false).pairs()));
  for (const WeakTensor& each : node.parameters) owners_.emplace(each.address(), &node);
  node.always_reports = is_built_in;
  node.is_own = !is_built_in;
  node.has_forward =
      !node.always_reports || !(node.type.ends_with("List") || node.type.ends_with("Dict"));
  by_address_[&module].life = ModuleLife(module);

  const bool is_sequential = module.as<torch::nn::Sequential>() != nullptr;
  for (const auto& item : module.named_children()) {
    const ModuleNode& child = add(*item.value(), join_path(path, item.key()), &node);
    if (is_sequential) node.sequence.push_back(&child);
    add_child(node, child);
  }
  return node;
}

const ModuleNode& ModuleTree::add(const torch::jit::Module& module, const std::string& path,
                                  const ModuleNode* parent) {
  const void* address = module._ivalue().get();
  if (const ModuleNode* known = find(address)) return *known;
  const std::string type = module.type()->name().value_or("Module").name();
  ModuleNode& node = add_node(address, {path, type}, parent);
  node.parameters = weak(defined_tensors(module.named_parameters(false)));
  for (const WeakTensor& each : node.parameters) owners_.emplace(each.address(), &node);
  node.has_forward = node.always_reports = !forward_graphs(module).empty();
  for (const auto& [name, child] : module.named_children()) {
    add_child(node, add(child, join_path(path, name), &node));
  }
  return node;
}

const ModuleNode& ModuleTree::add(const bridge::ScriptModel& model, std::size_t index,
                                  const std::string& path, const ModuleNode* parent) {
  const bridge::ScriptModule& module = model[index];
  if (const ModuleNode* known = find(module.address)) return *known;
  ModuleNode& node = add_node(module.address, {path, module.type}, parent);
  node.class_name = module.type;
  node.parameters = weak(visible_tensors(module.parameters));
  for (const auto& [name, tensor] : module.parameters) owners_.emplace(tensor, &node);
  node.has_forward = node.always_reports = module.has_forward;
  node.has_hidden_children = module.is_torchscript && !module.children.empty();
  by_address_[module.address].life = ModuleLife(module.life);
  for (const auto& [name, child] : module.children)
    add_child(node, add(model, child, join_path(path, name), &node));
  return node;
}

Tensors ModuleTree::state_dict() const {
  ModelState all = state();
  all.parameters.insert(all.parameters.end(), all.buffers.begin(), all.buffers.end());
  return all.parameters;
}

bool ModuleTree::still_describes(const torch::nn::Module& model) const {
  // An LSTM asks for its parameters while it is still only its base class.
  return find(&model) != nullptr &&
         nodes_.front().class_name == short_type(c10::demangle(typeid(model).name())) &&
         nodes_.front().children == std::ssize(model.children());
}

bool ModuleTree::is_gone() const {
  return std::ranges::all_of(by_address_,
                             [](const auto& each) { return each.second.life.is_gone(); });
}

}  // namespace looptap::hooks
