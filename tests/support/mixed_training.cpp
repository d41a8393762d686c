// Trains a model of many kinds of module, and prints its losses and weights to the bit. It knows
// nothing of looptap, so that it can be linked with and without it.
#include "mixed_training.hpp"

#include <torch/nn.h>
#include <torch/optim/sgd.h>

#include <cstdio>
#include <span>

namespace nn = torch::nn;

namespace {

struct Mixed : nn::Module {
  nn::Sequential stem =
      register_module("stem", nn::Sequential(nn::Conv2d(1, 4, 3), nn::BatchNorm2d(4),
                                             nn::ReLU(nn::ReLUOptions(true)), nn::InstanceNorm2d(4),
                                             nn::Flatten(nn::FlattenOptions().start_dim(2))));
  nn::TransformerEncoderLayer attend = register_module(
      "attend",
      nn::TransformerEncoderLayer(nn::TransformerEncoderLayerOptions(16, 2).dim_feedforward(8)));
  nn::LSTM recur = register_module("recur", nn::LSTM(16, 3));

  torch::Tensor forward(const torch::Tensor& x) {
    return std::get<0>(recur(attend(stem->forward(x))));
  }
};

}  // namespace

void train(const std::function<void(nn::Module&)>& attach,
           const std::function<void(const std::function<void()>&)>& in_step) {
  torch::manual_seed(0);
  Mixed model;
  attach(model);  // which must not draw random numbers
  torch::optim::SGD optimizer(model.parameters(), 0.1);
  for (int step = 0; step < 20; ++step) {
    in_step([&] {
      optimizer.zero_grad();
      const torch::Tensor loss = (model.forward(torch::randn({5, 1, 6, 6})) - 0.5).square().mean();
      loss.backward();
      optimizer.step();
      std::printf("%a\n", loss.item<double>());
    });
  }
  for (const torch::Tensor& weights : model.parameters()) {
    const torch::Tensor flat = weights.detach().flatten();
    for (const float value : std::span(flat.data_ptr<float>(), flat.numel()))
      std::printf("%a ", value);
  }
}
