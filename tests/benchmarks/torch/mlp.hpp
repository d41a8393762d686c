// The step that the benchmarks time: an MLP of 784-128-10, at batch 64, with SGD on one thread.
#pragma once

#include <torch/nn/functional/loss.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include <looptap/torch.hpp>

#include "../comparison.hpp"

namespace bench {

namespace nn = torch::nn;

struct Mlp {
  at::Tensor inputs = torch::randn({64, 784});
  at::Tensor labels = torch::randint(10, {64}, torch::kLong);
  nn::Linear hidden{784, 128};
  nn::ReLU relu;
  nn::Linear output{128, 10};
  nn::Sequential model{hidden, relu, output};
  torch::optim::SGD optimizer{model->parameters(), 1e-6};

  void step() { update(output(relu(hidden(inputs)))); }

  void update(const at::Tensor& logits) {
    optimizer.zero_grad();
    nn::functional::cross_entropy(logits, labels).backward();
    optimizer.step();
  }
};

void compare_with_kineto(Mlp& mlp);
void compare_debugging(Mlp& mlp);
void compare_sizes(Mlp& mlp);

}  // namespace bench
