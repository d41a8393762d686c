// A small classification problem, the same each time that it is made.
#pragma once

#include <torch/nn/functional/loss.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>
#include <torch/utils.h>

#include <looptap/torch.hpp>

#include "support/sandbox.hpp"

// LibTorch's logging has a macro of this name.
#undef CHECK
#define CHECK DOCTEST_CHECK

namespace test {

inline at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& labels) {
  return torch::nn::functional::cross_entropy(logits, labels);
}

struct Problem {
  explicit Problem(double dropout = 0.2)
      : inputs((torch::manual_seed(1), torch::randn({40, 6}))),
        labels(inputs.sum(1).gt(0).to(torch::kLong)),
        model(torch::nn::Linear(6, 16), torch::nn::ReLU(), torch::nn::Dropout(dropout),
              torch::nn::Linear(16, 2)),
        optimizer(model->parameters(), 0.3) {}

  looptap::Batches batches(std::int64_t size = 10) const {
    return looptap::tensor_batches(inputs, labels, size, 3);
  }
  looptap::Trainer trainer(looptap::Run& run, looptap::TrainerOptions options = {}) {
    if (options.device == "auto") options.device = "cpu";
    return {run, model, optimizer, cross_entropy, std::move(options)};
  }
  at::Tensor weights() const {
    std::vector<at::Tensor> flat;
    for (const at::Tensor& parameter : model->parameters()) flat.push_back(parameter.flatten());
    return torch::cat(flat).detach();
  }

  at::Tensor inputs;
  at::Tensor labels;
  torch::nn::Sequential model;
  torch::optim::SGD optimizer;
};

using MakeOptimizer =
    std::function<std::unique_ptr<torch::optim::Optimizer>(std::vector<at::Tensor>)>;

template <class Class, class Options>
MakeOptimizer maker(const Options& options) {
  return [options](const std::vector<at::Tensor>& parameters) {
    return std::make_unique<Class>(parameters, options);
  };
}

}  // namespace test
