// The models, optimizers and tensors that a run watches, and the plugins' hooks on them.
#pragma once

#include <c10/util/FunctionRef.h>

#include "torch/hooks/module_events.hpp"
#include "torch/hooks/module_spans.hpp"
#include "torch/optimizers/optimizer_life.hpp"
#include "torch/optimizers/optimizer_view.hpp"
#include "torch/watch/tensor_handles.hpp"

namespace looptap {

struct WatchedOptimizer {
  std::string name;
  std::shared_ptr<OptimizerLife> life;
};

/// It belongs to the loop's thread.
class WatchList {
 public:
  struct WatchedModel {
    std::string name;
    std::shared_ptr<const hooks::ModuleTree> tree;
    WeakTensors parameters{};
    WeakTensors buffers{};
    Tensors kept{};                       // so that a model which the program drops is still saved
    std::optional<std::size_t> number{};  // of the name that it was given: 1 for "model1"
    std::shared_ptr<hooks::ModuleSpans> spans{};
    std::vector<std::shared_ptr<hooks::ModuleEvents>> events{};
  };

  /// `on_listed` is told of the parameters and buffers, whenever they are listed anew.
  using OnListed = std::function<void(const WeakTensors& parameters, const WeakTensors& buffers)>;
  explicit WatchList(OnListed on_listed) : on_listed_(std::move(on_listed)) {}
  WatchList(const WatchList&) = delete;
  WatchList& operator=(const WatchList&) = delete;
  ~WatchList() { close(); }

  /// Whether the list holds what was inferred. The program then cannot unwatch, so the list keeps
  /// none of its tensors alive, and forgets what the program destroys.
  bool is_inferred() const { return is_inferred_; }
  /// Drops the models and tensors that the list has held until now.
  void set_inferred(bool is_inferred);

  /// Returns null for a part of a model that is in the list.
  const WatchedModel* add(Run& run, const std::shared_ptr<const hooks::ModuleTree>& tree,
                          const std::string& name);
  void add(torch::optim::Optimizer& optimizer, const std::string& name);
  void add(const at::Tensor& tensor, const std::string& name);
  void remove(const torch::optim::Optimizer& optimizer) noexcept;
  /// Returns whether anything was gone.
  bool forget_destroyed();
  /// Takes the hooks off the inferred models whose parameters rest, until add() is given them
  /// again.
  void set_aside(c10::function_ref<bool(const WeakTensors&)> are_resting);
  /// How many inferred models have been added. One that was set aside counts only once.
  std::int64_t models_adopted() const { return models_adopted_; }

  const std::vector<WatchedModel>& models() const { return models_; }
  std::vector<hooks::NamedModel> named_models() const;
  /// With those that are resting, and without those that the program has destroyed.
  std::vector<hooks::NamedModel> all_models() const;
  const std::vector<WatchedOptimizer>& optimizers() const { return optimizers_; }
  Tensors tensors() const { return living(tensors_); }

  /// Lists the parameters and buffers if they have changed, or if it is `forced` to.
  void list_parameters(bool forced = false);
  std::span<const looptap_parameter> parameters();
  std::span<const looptap_parameter> buffers();
  /// Null unless the tensor is a watched parameter.
  const char* name_of(const at::Tensor& tensor) {
    list_parameters();
    return parameters_.name_of(tensor);
  }
  /// Ends the validity of what those two returned, and so lets the program free the tensors.
  void release_parameters() {
    parameters_.release();
    buffers_.release();
  }

  void add_hook(std::shared_ptr<bridge::TensorHook> hook);
  using Hooks = std::vector<std::shared_ptr<bridge::TensorHook>>;
  /// Those with LOOPTAP_ON_CALL.
  const Hooks& call_hooks() const { return call_hooks_; }
  /// Shows the hooks a tensor that belongs to no module.
  void show(std::uint32_t moment, const char* name, const at::Tensor& tensor) const;
  /// The optimizer, which is the program's nth, has just made its step.
  void show_update(const OptimizerView& optimizer, std::int64_t number);
  /// For a run without inference: shows each watched optimizer, without its parameters.
  void show_optimizers();
  void begin_step();
  void end_step();
  /// Takes all hooks off.
  void close() noexcept;

 private:
  static void hook(WatchedModel& model, const std::shared_ptr<bridge::TensorHook>& hook);
  static void detach(WatchedModel& model) noexcept;
  std::size_t free_number(const std::function<bool(const WatchedModel&)>& is_leaving) const;
  bool wants_updates() const;
  void show_groups(const OptimizerView& optimizer, const std::string& name, bool with_parameters);

  OnListed on_listed_;
  bool is_inferred_ = false;
  std::int64_t models_adopted_ = 0;
  std::vector<WatchedModel> models_;
  /// By their numbers: inferred models that have not been trained for a while. They are left out of
  /// each step's work, which so does not grow with a population.
  std::vector<std::shared_ptr<const hooks::ModuleTree>> resting_;
  std::unordered_map<const void*, std::size_t> resting_numbers_;  // by their roots
  std::vector<WatchedOptimizer> optimizers_;
  std::map<std::string, WeakTensors> optimized_;  // by the optimizers' names
  WeakTensors tensors_;
  std::map<std::string, at::Tensor> kept_tensors_;

  Hooks hooks_;
  Hooks call_hooks_;
  WatchedModel outside_{"", std::make_shared<const hooks::ModuleTree>(), {}};  // for taps

  bool is_listed_ = false;
  TensorHandles parameters_;
  TensorHandles buffers_;
  std::vector<looptap_parameter> updated_;  // kept between updates, to spare an allocation
};

}  // namespace looptap
