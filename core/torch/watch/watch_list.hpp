// All that a run has been shown of the loop's tensors.
#pragma once

#include <looptap/torch/watch.hpp>

#include "bridge/run_bridge.hpp"
#include "torch/hooks/module_events.hpp"
#include "torch/hooks/module_spans.hpp"

namespace looptap {

class WatchList final : public bridge::Watched {
 public:
  struct WatchedModel {
    std::string name;
    std::shared_ptr<const hooks::ModuleTree> tree;
    Tensors parameters;
    std::shared_ptr<hooks::ModuleSpans> spans{};
    std::vector<std::shared_ptr<hooks::ModuleEvents>> events{};
  };
  struct WatchedOptimizer {
    std::string name;
    torch::optim::Optimizer* optimizer;
    Tensors parameters;
  };

  struct WatchedState {
    std::string name;
    std::function<c10::IValue()> save;
    std::function<void(const c10::IValue&)> restore;
  };

  static WatchList& of(Run& run) { return static_cast<WatchList&>(bridge::of(run).watched()); }
  ~WatchList() override;

  void add(Run& run, const std::shared_ptr<const hooks::ModuleTree>& tree, const std::string& name);
  void add(torch::optim::Optimizer& optimizer, const std::string& name);
  void add(const at::Tensor& tensor, const std::string& name);
  void add(WatchedState state);
  void remove(const torch::optim::Optimizer& optimizer) noexcept;
  /// Shows the hooks a tensor that belongs to no module.
  void show(std::uint32_t moment, const char* name, const at::Tensor& tensor) const;

  const std::vector<WatchedModel>& models() const { return models_; }
  const std::vector<WatchedOptimizer>& optimizers() const { return optimizers_; }
  const Tensors& tensors() const { return tensors_; }
  const std::vector<WatchedState>& extras() const { return extras_; }
  const Tensors& marked_generators() const { return marked_generators_; }

  std::span<const looptap_parameter> parameters() override;
  void add_hook(std::shared_ptr<bridge::TensorHook> hook) override;
  std::string pattern_problem(const std::vector<std::string>& patterns) const override;
  void begin_step() override;
  void end_step() override;
  std::string close() override;
  void check_state() override;
  void save(const std::filesystem::path& file, const Position& position, std::int64_t rank,
            const looptap_save_options& options) override;
  bridge::Resumed restore(const std::filesystem::path& file, std::int64_t rank) override;
  void mark_generators() override;

 private:
  static void hook(WatchedModel& model, const std::shared_ptr<bridge::TensorHook>& hook);
  static void detach(WatchedModel& model) noexcept;
  void list_parameters();

  std::vector<WatchedModel> models_;
  std::vector<WatchedOptimizer> optimizers_;
  Tensors tensors_;
  std::vector<WatchedState> extras_;
  Tensors marked_generators_;

  std::vector<std::shared_ptr<bridge::TensorHook>> hooks_;
  WatchedModel outside_{"", std::make_shared<const hooks::ModuleTree>(), {}};  // for taps

  bool is_listed_ = false;
  Tensors all_parameters_;
  std::vector<looptap_parameter> handles_;
};

}  // namespace looptap
