// The models, optimizers and groups of parameters that the program has been seen to make.
#pragma once

#include <map>

#include "infer/rounds.hpp"
#include "torch/hooks/tree/module_tree.hpp"
#include "torch/optimizers/optimizer_view.hpp"
#include "torch/tensors/tensor_mutex.hpp"

namespace torch::autograd {
struct Node;
}

namespace looptap::infer {

using ModelPointer = std::shared_ptr<const hooks::ModuleTree>;

/// There is one for the process, since a program may make these before its run. Any thread may use
/// it. It keeps none of the program's tensors alive.
class Program {
 public:
  /// Null until a run is on, unless the program was started with a config.
  static Program* observed();
  static Program& observe();

  /// With no more optimizers than this, one rests only when the loop has turned to a new model.
  static constexpr std::size_t few = 32;

  /// Forgets all that it has seen.
  void reset();

  /// The program has asked a module for its parameters, and may be about to optimise them.
  void see_model(torch::nn::Module& module);
  /// An optimizer may hold its parameters already.
  void see_model(const ModelPointer& model);
  void see_model(torch::jit::Module& module, const void* address);
  /// The program treats a module as a model. Its optimizer may hold only a part of it.
  void see_whole(torch::nn::Module& module);
  /// Looks for such a model whose other parts get gradients too. Call it after an update.
  void look_for_wholes();
  void see_trained_model(const ModelPointer& model);
  /// Call it after each parameter group that an optimizer gains.
  void see_optimizer(const OptimizerView& optimizer, bool is_new);
  /// These parameters take part in a forward pass.
  void see_use(const at::Tensor& parameter);
  void see_use(const torch::autograd::Node& node);
  /// Whether see_use() has any effect, and backward passes have to be told apart.
  bool has_several_groups() const { return optimizers_alive_.load(std::memory_order_relaxed) != 1; }
  bool has_optimizers() const { return optimizers_alive_.load(std::memory_order_relaxed) > 0; }
  bool has_made_optimizer() const { return optimizers_made_.load(std::memory_order_relaxed) > 0; }
  /// Whether an optimizer may be of the program's own class, since its step() has not been seen.
  bool has_own_optimizer() const { return has_own_optimizer_.load(std::memory_order_relaxed); }

  struct Stepped {
    std::int64_t number;  ///< in the order in which the program made its optimizers
    Group group;
    std::int64_t model;  ///< the same for optimizers that train one model, or parts of it
  };
  /// One of LibTorch's own optimizers is in its step().
  Stepped see_step(const OptimizerView& optimizer);
  /// The program's own code has written to these parameters, or if there are none, replaced some.
  std::vector<Stepped> see_writes(const std::vector<at::Tensor>& parameters);

  bool is_in(Group group, const at::Tensor& parameter);
  /// The number of an optimizer that holds it, or -1.
  std::int64_t optimizer_of(const at::Tensor& parameter);
  /// By OptimizerView::identity.
  std::optional<Group> group_of(const void* optimizer);
  /// The groups that these leaves of a graph are in, or would be in if they were updated.
  std::vector<Group> groups_of(const std::vector<at::Tensor>& leaves);
  /// FSDP's passes reach gathered copies. This puts the sharded parameters of the same shapes in
  /// their place.
  std::vector<at::Tensor> with_shards_for_copies(std::vector<at::Tensor> leaves);
  /// The groups that are not resting. It starts each one's `has_run` again.
  std::vector<Peer> take_peers();
  /// The class of its model, if the program has just one such; else "optimizer0" and so on.
  std::string name_of(Group group);
  /// The trained model that a module is part of, or null.
  ModelPointer model_of(const void* module);

  // ---- For a program that only calls its models ----

  struct Called {
    ModelPointer tree;     ///< null for a module that has no weights, and is in no model
    bool is_part = false;  ///< the tree is only this module's, and its model is not known
  };
  Called model_to_call(const void* module, bridge::IsTraining is_training);
  /// take_new() gives it, if it has not done so yet.
  void watch_called(const ModelPointer& model);
  void forget_called();

  /// The loop has turned away from these optimizers. They rest until they are used again.
  void rest(std::span<const Stepped> updaters);
  /// Whether these parameters have been trained, but have long been left alone. Once they are used
  /// again, take_new() gives their model once more.
  bool is_resting(const WeakTensors& parameters);

  struct Trained {
    std::vector<ModelPointer> models;
    WeakTensors loose_parameters;      ///< those that are in no model
    std::vector<ModelPointer> wholes;  ///< of which an earlier model has turned out to be a part
    std::vector<ModelPointer> called;  ///< they are only called, and not trained
    bool forgets_called = false;
    bool has_resting = false;
  };
  /// What has come to be trained since the last call.
  Trained take_new();
  bool has_new() const { return has_new_.load(std::memory_order_relaxed); }

 private:
  /// An optimizer, or parameters that the program updates by hand.
  struct Updater {
    std::int64_t number = 0;  // negative if by hand
    Group group = 0;
    WeakTensors parameters{};
    std::function<bool()> is_destroyed{};  // empty if that cannot be known
    std::string model_class{};
    std::int64_t lineage = -1;
    bool is_libtorchs = false;  // its step() has been seen
    bool has_run = false;
    bool awaits_update = false;  // it has run since its own last update
    std::int64_t last_use = -1;  // in the updates of all; negative while it is resting

    bool is_gone() const;
  };

  Updater& updater_of(const OptimizerView& optimizer, bool is_new);
  void set_parameters(Updater& updater, const std::vector<at::Tensor>& parameters);
  void adopt(Updater& updater, const at::Tensor& parameter, std::size_t index);
  std::int64_t lineage_of(const WeakTensors& parameters);
  void look_at_whole(const ModelPointer& whole);
  void note_use(Updater& updater);
  void note_new();
  void add_to_index(Updater& updater);
  void remove_from_index(Updater& updater);
  void count_groups();
  void erase(Updater& updater);
  void forget_gone();
  std::int64_t next_by_hand() const;

  TensorMutex mutex_;  // reading a model asks it for its parameters
  /// Models whose parameters the program has asked for, by their roots.
  std::map<const void*, ModelPointer> candidates_;
  std::map<const void*, ModelPointer> wholes_;               // of see_whole
  std::unordered_map<const void*, ModelPointer> by_module_;  // of the models that are trained
  std::unordered_map<const void*, ModelPointer> by_own_parameter_;
  std::size_t modules_after_sweep_ = 0;
  std::unordered_map<const void*, Called> called_;  // by module
  std::unordered_map<const void*, std::weak_ptr<const hooks::ModuleTree>> watched_called_;
  Trained new_;
  std::atomic<bool> has_new_{false};

  std::map<std::int64_t, Updater> updaters_;
  std::map<const void*, std::int64_t> numbers_;  // by the optimizers' identities
  std::unordered_multimap<const void*, Updater*> by_parameter_;
  std::map<std::int64_t, Updater*> active_;    // those that are not resting
  std::map<Group, std::int64_t> group_sizes_;  // in optimizers
  std::int64_t not_libtorchs_ = 0;
  std::int64_t updates_ = 0;
  std::size_t updaters_after_sweep_ = 0;
  std::int64_t lineages_ = 0;
  std::atomic<std::int64_t> optimizers_made_{0};
  std::atomic<std::int64_t> optimizers_alive_{0};
  std::atomic<bool> has_own_optimizer_{false};
  /// In a program without optimizers: those that have run since the last update, and are in no
  /// group.
  std::unordered_map<const void*, WeakTensor> ungrouped_;
};

}  // namespace looptap::infer
