// Loops with one fault of training each. tests/support/health_suite.py says what it is.
#include <torch/nn/modules/rnn.h>

#include <thread>

#include "loops/tasks.hpp"

namespace loops {
namespace {

LOOP(faulty_unscaled_batch) {
  nn::Sequential model = deep_mlp(16, 1, 1);
  optim::Adam optimizer(model->parameters(), 0.01);
  fit(truth, steps, optimizer, [&](int step) {
    const auto [x, y] = smooth_function();
    return torch::mse_loss(model->forward(step == 150 ? x * 255 : x), y);
  });
}

LOOP(faulty_swapped_labels) {
  const Classes task({1, 8, 8}, 1);
  nn::Sequential model = small_cnn();
  optim::Adam optimizer(model->parameters(), 0.003);
  fit(truth, steps, optimizer, [&](int step) {
    const auto [x, y] = task.batch();
    return nn::functional::cross_entropy(model->forward(x), step == 220 ? 3 - y : y);
  });
}

LOOP(faulty_rate_for_one_step) {
  nn::Sequential model = deep_mlp<nn::Tanh>(16, 2, 1);
  optim::Adam optimizer(model->parameters(), 0.01);
  fit(truth, steps, optimizer, [&](int step) {
    set_rate(optimizer, step == 100 ? 2 : 0.01);
    const auto [x, y] = smooth_function();
    return torch::mse_loss(model->forward(x), y);
  });
}

LOOP(faulty_rising_rate) {
  nn::Sequential model = deep_mlp(16, 2, 1);
  optim::SGD optimizer(model->parameters(), 0.01);
  fit(truth, steps, optimizer, [&](int step) {
    set_rate(optimizer, 0.01 * std::pow(1.03, std::min(step, 300)));
    const auto [x, y] = smooth_function();
    return torch::mse_loss(model->forward(x), y);
  });
}

LOOP(faulty_high_rate) {
  const Classes task({16}, 3);
  nn::Sequential model = deep_mlp<nn::Tanh>(16, 2, 4);
  optim::SGD optimizer(model->parameters(), 30);
  fit(truth, steps, optimizer, [&](int) { return task.loss(model); });
}

LOOP(faulty_logits_for_nll) {
  const Classes task;
  nn::Sequential model = deep_mlp(16, 3, 4);
  optim::Adam optimizer(model->parameters(), 0.02);
  fit(truth, steps, optimizer, [&](int) {
    const auto [x, y] = task.batch();
    return torch::nll_loss(model->forward(x), y);
  });
}

struct Stages : nn::Module {
  nn::Linear encoder = register_module("encoder", nn::Linear(16, 32));
  nn::Linear mixer = register_module("mixer", nn::Linear(32, 32));
  nn::Linear head = register_module("head", nn::Linear(32, 4));
};

void classify(Truth& truth, int steps, Stages& model,
              const std::function<Tensor(Tensor)>& forward) {
  const Classes task;
  optim::Adam optimizer(model.parameters(), 0.003);
  fit(truth, steps, optimizer, [&](int) {
    const auto [x, y] = task.batch();
    return nn::functional::cross_entropy(forward(x), y);
  });
}

LOOP(faulty_unused_layer) {
  Stages net;
  classify(truth, steps, net, [&](const Tensor& x) { return net.head(net.encoder(x).relu()); });
}

LOOP(faulty_detach) {
  Stages net;
  classify(truth, steps, net, [&](const Tensor& x) {
    return net.head(net.mixer(net.encoder(x).relu().detach()).relu());
  });
}

LOOP(faulty_rounding) {
  Stages net;
  classify(truth, steps, net,
           [&](const Tensor& x) { return net.head(net.mixer(net.encoder(x).round()).relu()); });
}

LOOP(faulty_late_zero_grad) {
  const Classes task({1, 8, 8});
  nn::Sequential model = small_cnn();
  optim::SGD optimizer(model->parameters(), 0.05);
  each_step(truth, steps, [&] {
    const Tensor loss = task.loss(model);
    loss.backward();
    optimizer.zero_grad();
    optimizer.step();
    return loss.item<double>();
  });
}

LOOP(faulty_deep_sigmoids) {
  const Classes task;
  nn::Sequential model = deep_mlp<nn::Sigmoid>(16, 12, 4);
  optim::SGD optimizer(model->parameters(), 0.1);
  fit(truth, steps, optimizer, [&](int) { return task.loss(model); });
}

LOOP(faulty_chaotic_rnn) {
  nn::RNN model(nn::RNNOptions(4, 64));
  model->named_parameters()["weight_hh_l0"].detach().normal_(0, 0.6);
  optim::Adam optimizer(model->parameters(), 1e-4);
  fit(truth, steps, optimizer, [&](int) {
    const Tensor x = torch::randn({70, 2, 4});
    return torch::mse_loss(std::get<1>(model(x))[0].slice(1, 0, 4), x[0]);
  });
}

LOOP(faulty_dead_channels) {
  const Classes task({1, 8, 8});
  nn::Sequential model = small_cnn();
  model->named_parameters()["3.bias"].detach().slice(0, 2).fill_(-5);
  optim::SGD optimizer(model->parameters(), 0.01);
  fit(truth, steps, optimizer, [&](int) { return task.loss(model); });
}

LOOP(faulty_dead_layer) {
  Stages net;
  classify(truth, steps, net, [&](const Tensor& x) {
    if (current_step == 40) net.mixer->bias.detach().fill_(-50);
    return net.head(net.mixer(net.encoder(x).relu()).relu());
  });
}

/// Its threads outnumber the one core that it may use. It goes by time, and not by steps.
LOOP(faulty_too_many_threads) {
  cpu_set_t one{};
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof(one), &one);
  std::vector<std::jthread> workers(3);
  for (std::jthread& worker : workers) {
    worker = std::jthread([](const std::stop_token& stop) {
      while (!stop.stop_requested()) simulate(1);
    });
  }
  const Classes task;
  nn::Sequential model = deep_mlp(16, 1, 4);
  optim::SGD optimizer(model->parameters(), 0.05);
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(10 * steps);
  while (std::chrono::steady_clock::now() < end)
    fit(truth, 1, optimizer, [&](int) { return task.loss(model); });
}

}  // namespace
}  // namespace loops
