// Infers the steps of a program that does not link looptap, from its calls of LibTorch.
#pragma once

#include <looptap/run/run.hpp>
#include <map>
#include <mutex>
#include <thread>

#include "torch/hooks/module_tree.hpp"

namespace torch::optim {
class Optimizer;
}

namespace looptap::preload {

/// A step begins with the first training forward or backward pass, and ends with an optimizer's
/// step. The first thread to begin one is the loop's, and the calls of others only pass through.
class InferredLoop {
 public:
  explicit InferredLoop(const Config& config);

  /// The program has asked a module for its parameters, and may be about to optimise them.
  void see_model(torch::nn::Module& module);
  void see_parameters(const torch::optim::Optimizer& optimizer, bool is_new,
                      const std::vector<at::Tensor>& parameters);
  void before_forward(const torch::nn::Module& module);
  void backward(const at::Tensor& loss, const std::function<void()>& real);
  void step(torch::optim::Optimizer& optimizer, const std::function<void()>& real);

  void abandon() noexcept;

 private:
  /// Begins a step if none is open. Returns false on any thread but the loop's.
  bool ensure_step();
  /// In the order in which the program made them.
  std::int64_t number_of(const torch::optim::Optimizer& optimizer);
  void watch_new();
  void watch_optimizer(torch::optim::Optimizer& optimizer);
  /// Closes the run, and tells the user what could not be seen.
  void close() noexcept;
  void in_phase(Phase phase, const std::function<void()>& body);
  bool ends_step(std::int64_t optimizer);
  std::string summary() const;

  Run run_;
  std::optional<Step> step_;
  std::atomic<std::thread::id> loop_thread_;
  std::atomic<bool> is_closed_{false};
  int depth_ = 0;  // of backward passes, which may nest

  std::recursive_mutex mutex_;  // watching a model asks it for its parameters
  /// Models whose parameters the program has asked for, by their roots. They may have been
  /// destroyed since.
  std::map<const void*, std::shared_ptr<const hooks::ModuleTree>> candidates_;
  std::vector<std::shared_ptr<const hooks::ModuleTree>> models_;
  std::vector<std::shared_ptr<const hooks::ModuleTree>> unwatched_models_;
  std::int64_t models_seen_ = 0;
  WeakTensors loose_parameters_;
  std::map<const void*, std::int64_t> optimizers_;  // by their defaults, which a move takes along
  std::int64_t optimizers_made_ = 0;
  std::optional<std::int64_t> fallback_optimizer_;  // ends steps if the last optimizer never runs
  std::int64_t updates_in_step_ = 0;
};

}  // namespace looptap::preload
