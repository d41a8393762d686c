#include "module_tree.hpp"

#include <torch/nn/module.h>
#include <torch/nn/modules/container/sequential.h>

namespace looptap::hooks {
namespace {

std::string short_type(std::string name) {
  name.resize(std::min(name.size(), name.find('<')));
  name.erase(0, name.rfind(':') + 1);
  if (name.size() > 4 && name.ends_with("Impl")) name.resize(name.size() - 4);
  return name;
}

}  // namespace

ModuleTree::ModuleTree(torch::nn::Module& root, const ModuleFilter& filter) : root_(&root) {
  add(root, "", nullptr, filter);
}

ModuleNode& ModuleTree::add(torch::nn::Module& module, const std::string& path,
                            const ModuleNode* parent, const ModuleFilter& filter) {
  if (const auto known = by_address_.find(&module); known != by_address_.end()) {
    return *known->second.node;
  }
  ModuleNode& node = nodes_.emplace_back();
  node.path = path;
  node.type = short_type(module.name());
  node.index = nodes_.size() - 1;
  node.parent = parent;
  node.is_built_in = module.name().starts_with("torch::nn::");
  node.has_forward =
      !node.is_built_in || !(node.type.ends_with("List") || node.type.ends_with("Dict"));
  node.is_chosen = !filter || filter(path, module);
  const std::weak_ptr<torch::nn::Module> owner = module.weak_from_this();
  by_address_[&module] = {&node, owner.expired() ? std::nullopt : std::optional(owner)};

  const bool is_sequential = module.as<torch::nn::Sequential>() != nullptr;
  for (const auto& item : module.named_children()) {
    const ModuleNode& child =
        add(*item.value(), path.empty() ? item.key() : path + "." + item.key(), &node, filter);
    if (is_sequential) node.sequence.push_back(&child);
    node.descendants.insert(&child);
    node.descendants.insert(child.descendants.begin(), child.descendants.end());
  }
  return node;
}

const ModuleNode* ModuleTree::find(const torch::nn::Module* module) const {
  const auto found = by_address_.find(module);
  if (found == by_address_.end()) return nullptr;
  const Entry& entry = found->second;
  return entry.owner && entry.owner->expired() ? nullptr : entry.node;
}

}  // namespace looptap::hooks
