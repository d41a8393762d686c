// An optimizer of LibTorch's or of a script's, as far as an observer needs it.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

namespace looptap {

class OptimizerView {
 public:
  /// It stays the same when the optimizer is moved.
  virtual const void* identity() const = 0;
  /// A function that says whether it has been destroyed. Empty if that cannot be known.
  virtual std::function<bool()> death() const = 0;
  /// Its class, without a namespace.
  virtual const std::string& type() const = 0;
  virtual std::size_t groups() const = 0;
  virtual at::TensorList parameters(std::size_t group) const = 0;
  /// NaN if it is not known.
  virtual double learning_rate(std::size_t group) const = 0;

 protected:
  ~OptimizerView() = default;
};

}  // namespace looptap
