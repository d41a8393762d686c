#pragma once

#include <torch/optim/optimizer.h>

#include <cmath>

#include "base/per_thread.hpp"
#include "torch/optimizers/optimizer_life.hpp"
#include "torch/optimizers/optimizer_view.hpp"

namespace looptap {

class LibTorchOptimizer final : public OptimizerView {
 public:
  explicit LibTorchOptimizer(const torch::optim::Optimizer& optimizer) : optimizer_(optimizer) {}

  const void* identity() const override { return defaults_of(optimizer_); }
  std::function<bool()> death() const override {
    auto life = OptimizerLife::of(optimizer_);
    if (!life->is_tracked()) return {};
    return [life = std::move(life)] { return life->is_destroyed(); };
  }
  const std::string& type() const override {
    using Classes = std::unordered_map<const std::type_info*, std::string>;
    std::string& type = base::per_thread<Classes>()[&typeid(optimizer_)];
    if (type.empty()) {
      type = c10::demangle(typeid(optimizer_).name());
      type.erase(0, type.rfind(':', type.find('<')) + 1);
    }
    return type;
  }
  std::size_t groups() const override { return optimizer_.param_groups().size(); }
  at::TensorList parameters(std::size_t group) const override {
    return optimizer_.param_groups()[group].params();
  }
  double learning_rate(std::size_t group) const override {
    try {
      return optimizer_.param_groups()[group].options().get_lr();
    } catch (const c10::Error&) {
      return NAN;  // options of the program's own need not have one
    }
  }

 private:
  const torch::optim::Optimizer& optimizer_;
};

}  // namespace looptap
