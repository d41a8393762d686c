// A model's modules, as they were when hooks were attached.
#pragma once

#include <atomic>
#include <deque>
#include <looptap/torch/model.hpp>
#include <looptap/torch/observe.hpp>
#include <unordered_map>
#include <unordered_set>

#include "bridge/script.hpp"
#include "torch/hooks/tree/module_life.hpp"
#include "torch/tensors/weak_tensor.hpp"

namespace looptap::hooks {

struct ModuleNode : ModuleInfo {  // under its first path, if it is shared
  const void* address = nullptr;
  std::size_t index = 0;
  const ModuleNode* parent = nullptr;
  std::int64_t depth = 0;
  std::int64_t children = 0;
  WeakTensors parameters;  // its own, by name
  bool always_reports = false;
  bool has_forward = true;
  bool is_own = false;               // of a class of the program's own
  bool has_hidden_children = false;  // it is TorchScript without taps
  std::string class_name;            // `type`, unless the program gave the module another name
  mutable std::atomic<bool> has_fired{false};
  mutable std::atomic<bool> was_inferred{false};  // OwnModules has seen a call of it

  // For a Sequential, whose forward is inlined into its callers and so must be inferred.
  std::vector<const ModuleNode*> sequence;
  std::unordered_set<const ModuleNode*> descendants;

  /// Whether a call of this module starts with a call of `other`, or is one.
  bool begins_with(const ModuleNode& other) const {
    return this == &other || (!sequence.empty() && sequence.front()->begins_with(other));
  }
  /// Whether the end of a call is sure to be seen.
  bool is_observable(bool with_inferred) const {
    if (!sequence.empty()) return sequence.back()->is_observable(with_inferred);
    return always_reports || has_fired || (with_inferred && was_inferred);
  }
};

/// "Net" for "ns::NetImpl<float>".
std::string short_type(std::string name);

/// A model's tensors, under every path that leads to them.
struct ModelState {
  Tensors parameters;
  Tensors buffers;
};

class ModuleTree {
 public:
  /// An empty tree.
  ModuleTree() = default;
  /// A TorchScript model is rebound to a clone with taps, unless it will never be `hooked`.
  explicit ModuleTree(Model model, bool hooked = true);
  /// For a TorchScript model that the program has not asked to be watched. The tree leaves it as it
  /// is, and does not keep it alive.
  static std::shared_ptr<const ModuleTree> of_untapped(torch::jit::Module& model);
  explicit ModuleTree(const bridge::ScriptModel& model);

  /// By the address of a torch::nn module, or of a TorchScript or Python module's object.
  const ModuleNode* find(const void* module) const {
    const auto found = by_address_.find(module);
    return found != by_address_.end() && !found->second.life.is_gone() ? found->second.node
                                                                       : nullptr;
  }
  /// The module that has this TensorImpl for a parameter of its own, or null.
  const ModuleNode* owner_of(const void* parameter) const {
    const auto found = owners_.find(parameter);
    return found != owners_.end() ? found->second : nullptr;
  }
  const void* root() const { return root_; }
  const std::deque<ModuleNode>& nodes() const { return nodes_; }
  bool is_eager() const { return !nodes_.empty() && nodes_.front().module != nullptr; }
  /// Whether it is of a C++ program's TorchScript model that has no taps.
  bool is_untapped() const { return is_untapped_; }
  bool is_interpreted() const { return is_interpreted_; }
  /// Whether its root is alive, and has the class and the number of children that it had.
  bool still_describes(const torch::nn::Module& model) const;
  /// Whether none of its modules is left. The parts of a model outlive a move of it.
  bool is_gone() const;
  /// Whether a shared_ptr owned the model, and the last one has gone.
  bool has_lost_owner() const { return by_address_.at(root_).life.has_lost_owner(); }
  /// As it is now; or for a model that is gone, those of its tensors that still exist. The tree
  /// keeps no tensor of a torch::nn model alive.
  ModelState state() const { return read_state_(); }
  /// The parameters and then the buffers, as in a state dict.
  Tensors state_dict() const;

  /// For inference: what the optimizers of this model have in common. Negative until it has one.
  mutable std::atomic<std::int64_t> lineage{-1};

 private:
  struct Entry {
    ModuleNode* node;
    ModuleLife life{};  // tells a module from a later one at its address
  };
  ModuleNode& add_node(const void* address, ModuleInfo info, const ModuleNode* parent);
  const ModuleNode& add(torch::nn::Module& module, const std::string& path,
                        const ModuleNode* parent);
  const ModuleNode& add(const torch::jit::Module& module, const std::string& path,
                        const ModuleNode* parent);
  const ModuleNode& add(const bridge::ScriptModel& model, std::size_t index,
                        const std::string& path, const ModuleNode* parent);

  const void* root_ = nullptr;
  bool is_interpreted_ = false;
  bool is_untapped_ = false;
  std::deque<ModuleNode> nodes_;
  std::unordered_map<const void*, Entry> by_address_;
  std::unordered_map<const void*, const ModuleNode*> owners_;
  std::function<ModelState()> read_state_;
};

struct NamedModel {
  std::string name;
  std::shared_ptr<const ModuleTree> tree;
};

}  // namespace looptap::hooks
