// A model's modules, as they were when hooks were attached.
#pragma once

#include <atomic>
#include <deque>
#include <looptap/torch/hooks.hpp>
#include <unordered_map>
#include <unordered_set>

namespace looptap::hooks {

struct ModuleNode {
  std::string path;  // the first, if the module is shared
  std::string type;
  std::size_t index = 0;
  const ModuleNode* parent = nullptr;
  bool is_built_in = false;
  bool has_forward = true;
  bool is_chosen = true;  // by the filter
  mutable std::atomic<bool> has_fired{false};

  // For a Sequential, whose forward is inlined into its callers and so must be inferred.
  std::vector<const ModuleNode*> sequence;
  std::unordered_set<const ModuleNode*> descendants;

  /// Whether a call of this module starts with a call of `other`, or is one.
  bool begins_with(const ModuleNode& other) const {
    return this == &other || (!sequence.empty() && sequence.front()->begins_with(other));
  }
  /// Whether the end of a call is sure to be seen.
  bool is_observable() const {
    return sequence.empty() ? is_built_in || has_fired : sequence.back()->is_observable();
  }
};

class ModuleTree {
 public:
  ModuleTree(torch::nn::Module& root, const ModuleFilter& filter);

  const ModuleNode* find(const torch::nn::Module* module) const;
  const torch::nn::Module* root() const { return root_; }
  const std::deque<ModuleNode>& nodes() const { return nodes_; }

 private:
  struct Entry {
    ModuleNode* node;
    /// Tells a module from a later one at its address. A module on the stack has none.
    std::optional<std::weak_ptr<torch::nn::Module>> owner;
  };
  ModuleNode& add(torch::nn::Module& module, const std::string& path, const ModuleNode* parent,
                  const ModuleFilter& filter);

  const torch::nn::Module* root_;
  std::deque<ModuleNode> nodes_;
  std::unordered_map<const torch::nn::Module*, Entry> by_address_;
};

}  // namespace looptap::hooks
