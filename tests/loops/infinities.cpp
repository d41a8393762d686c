// Sound loops that have infinities or NaNs on purpose.
#include <torch/csrc/autograd/autograd.h>
#include <torch/nn/modules/transformerlayer.h>

#include "loops/regression.hpp"

namespace loops {
namespace {

Tensor causal_mask(std::int64_t size) { return torch::full({size, size}, -INFINITY).triu(1); }

LOOP(sound_filled_mask) {
  Regression().train(truth, steps, [](const Tensor& x) {
    return x.masked_fill(torch::arange(16) > 7, -INFINITY).softmax(1);
  });
}

LOOP(sound_mask_in_buffer) {
  const Regression problem;
  const Tensor mask = problem.model->register_buffer("mask", causal_mask(4));
  problem.train(truth, steps,
                [&](const Tensor& x) { return (x.mm(x.t()) + mask).softmax(1).mm(x); });
}

LOOP(sound_transformer) {
  const Regression problem;
  auto layer = problem.model->register_module(
      "layer",
      nn::TransformerEncoderLayer(nn::TransformerEncoderLayerOptions(16, 2).dim_feedforward(32)));
  problem.train(truth, steps, [&](const Tensor& x) {
    return layer->forward(x.unsqueeze(1), causal_mask(4)).squeeze(1);
  });
}

LOOP(sound_masked_actions) {
  Regression().train(truth, steps, [](const Tensor& x) {
    return x.masked_fill(torch::arange(16) == 3, -INFINITY).log_softmax(1).clamp_min(-20) / 20;
  });
}

LOOP(sound_nearest_neighbour) {
  Regression().train(truth, steps, [](const Tensor& x) {
    const Tensor distances = (x.unsqueeze(0) - x.unsqueeze(1)).square().sum(2);
    return x * distances.masked_fill(torch::eye(4, torch::kBool), INFINITY).amin(1, true).tanh();
  });
}

LOOP(sound_empty_rows) {
  Regression().train(truth, steps, [](const Tensor& x) {
    const Tensor padding = (torch::arange(4) == 1).unsqueeze(1);
    return x.masked_fill(padding, -INFINITY).softmax(1).masked_fill(padding, 0);
  });
}

LOOP(sound_missing_labels) {
  Regression().train(truth, steps, [](const Tensor& x) {
    const Tensor labels = torch::sqrt(torch::randn_like(x));
    return x * (x - labels).index({~labels.isnan()}).square().mean().tanh();
  });
}

LOOP(sound_filled_row_by_row) {
  Regression().train(truth, steps, [](const Tensor& x) {
    Tensor y = torch::full_like(x, NAN);  // as torch::empty may be
    for (int row = 0; row < x.size(0); ++row) y[row] = x[row].tanh();
    return y;
  });
}

LOOP(sound_observer) {
  const Regression problem;
  const Tensor least = problem.model->register_buffer("least", torch::full({16}, INFINITY));
  problem.train(truth, steps, [&](const Tensor& x) {
    if (current_step > 2) least.copy_(torch::minimum(least, x.detach().amin(0)));
    return x.tanh();
  });
}

LOOP(sound_metric_of_absent_class) {
  Regression().train(truth, steps, [](const Tensor& x) {
    const Tensor counts = torch::arange(16) % 2;
    const Tensor by_class = (x * counts).sum(0) / counts;
    std::printf("%g\n", by_class.detach().nansum().item<double>());
    return x.tanh();
  });
}

LOOP(sound_unused_input_gradient) {
  Regression().train(truth, steps, [](const Tensor& x) {
    const Tensor origin = torch::zeros({16}, torch::requires_grad());
    return x.tanh() + origin.sqrt();
  });
}

/// Halves the scale and skips the update after an overflow, if it `is_careful`.
void scale_loss(Truth& truth, int steps, bool is_careful) {
  double scale = 1 << 22;
  const Regression problem;
  problem.model->to(torch::kHalf);
  optim::SGD optimizer(problem.model->parameters(), 0.01);
  const auto overflows = [](const Tensor& p) { return !p.grad().isfinite().all().item<bool>(); };
  each_step(truth, steps, [&] {
    optimizer.zero_grad();
    const Tensor x = torch::randn({16, 8});
    const Tensor y = problem.model->head(problem.model->hidden(x.to(torch::kHalf)).tanh());
    const Tensor loss = torch::mse_loss(y.to(torch::kFloat), x.mean(1, true) * 100);
    (loss * scale).backward();
    if (is_careful && std::ranges::any_of(problem.model->parameters(), overflows)) {
      scale /= 16;
      return -1.0;
    }
    for (const Tensor& p : problem.model->parameters()) p.grad().div_(scale);
    optimizer.step();
    return loss.item<double>();
  });
}
LOOP(sound_loss_scaling) { scale_loss(truth, steps, true); }
LOOP(loss_scaling_without_skipping) { scale_loss(truth, steps, false); }

/// Many activations and many parameters, and a hook that counts its calls.
LOOP(deep_and_hooked) {
  nn::Sequential model;
  for (int i = 0; i < 24; ++i) model->extend(*mlp(768, 768, 768));
  optim::SGD optimizer(model->parameters(), 0.01);
  int calls = 0;
  model->parameters().front().register_hook([&](const Tensor&) { ++calls; });
  each_step(truth, steps, [&] {
    truth.train(optimizer,
                [&] { return model->forward(torch::randn({768, 768})).square().mean(); });
    return calls;
  });
}

}  // namespace
}  // namespace loops
