// Small problems that real models can learn in a second, for faulty.cpp and healthy.cpp.
#pragma once

#include <torch/nn/functional/loss.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/pooling.h>

#include "loops/regression.hpp"

namespace loops {

struct Examples {
  Tensor inputs;
  Tensor targets;
};

/// Noisy copies of one pattern for each of four classes.
class Classes {
 public:
  explicit Classes(std::vector<std::int64_t> shape = {16}, double noise = 1.5) : noise_(noise) {
    shape.insert(shape.begin(), 4);
    patterns_ = torch::randn(shape);
  }
  Examples batch(int size = 32) const {
    const Tensor labels = torch::randint(4, {size}, torch::kLong);
    const Tensor clean = patterns_.index_select(0, labels);
    return {clean + (noise_ * torch::randn_like(clean)), labels};
  }
  template <class Model>
  Tensor loss(Model& model, int size = 32) const {
    const auto [inputs, labels] = batch(size);
    return nn::functional::cross_entropy(model->forward(inputs), labels);
  }

 private:
  double noise_;
  Tensor patterns_;
};

inline Examples smooth_function(int size = 32) {
  const Tensor x = torch::randn({size, 16});
  return {x, (x.slice(1, 0, 1) * 0.8) + x.slice(1, 1, 2).tanh()};
}

template <class Activation = nn::ReLU>
nn::Sequential deep_mlp(int inputs, int layers, int outputs, int width = 32) {
  nn::Sequential model;
  for (int i = 0; i < layers; ++i) {
    model->push_back(nn::Linear(i == 0 ? inputs : width, width));
    model->push_back(Activation());
  }
  model->push_back(nn::Linear(width, outputs));
  return model;
}

/// For images of 1x8x8.
inline nn::Sequential small_cnn() {
  return nn::Sequential(nn::Conv2d(1, 8, 3), nn::BatchNorm2d(8), nn::ReLU(), nn::Conv2d(8, 32, 3),
                        nn::ReLU(), nn::MaxPool2d(2), nn::Flatten(), nn::Linear(128, 4));
}

inline void set_rate(optim::Optimizer& optimizer, double rate) {
  for (auto& group : optimizer.param_groups()) group.options().set_lr(rate);
}

/// `loss` gets the step's number.
inline void fit(Truth& truth, int steps, optim::Optimizer& optimizer,
                const std::function<Tensor(int)>& loss) {
  each_step(truth, steps,
            [&] { return truth.train(optimizer, [&] { return loss(current_step); }); });
}

}  // namespace loops
