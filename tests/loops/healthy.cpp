// Loops with nothing wrong, whose losses or gradients may look as if something were.
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/rnn.h>
#include <torch/nn/modules/transformerlayer.h>
#include <torch/nn/utils/clip_grad.h>

#include <numbers>

#include "loops/tasks.hpp"

namespace loops {
namespace {

LOOP(healthy_cnn) {
  const Classes task({1, 8, 8});
  nn::Sequential model = small_cnn();
  optim::SGD optimizer(model->parameters(), optim::SGDOptions(0.03).momentum(0.9));
  fit(truth, steps, optimizer, [&](int) { return task.loss(model); });
}

LOOP(healthy_warm_restarts) {
  nn::Sequential model = deep_mlp(16, 2, 1);
  optim::Adam optimizer(model->parameters());
  fit(truth, steps, optimizer, [&](int step) {
    set_rate(optimizer, 0.02 * (1 + std::cos(std::numbers::pi * (step % 100) / 100)));
    const auto [x, y] = smooth_function();
    return torch::mse_loss(model->forward(x), y);
  });
}

LOOP(healthy_frozen_layers) {
  const Classes task;
  nn::Sequential model = deep_mlp(16, 3, 4);
  for (const int layer : {0, 2}) {
    for (const Tensor& each : model[layer]->parameters()) each.requires_grad_(false);
  }
  optim::Adam optimizer(model->parameters(), 0.003);
  fit(truth, steps, optimizer, [&](int step) {
    for (const Tensor& each : model[2]->parameters()) each.requires_grad_(step >= steps / 2);
    return task.loss(model);
  });
}

LOOP(healthy_wide_and_frozen) {
  struct Net : nn::Module {
    nn::Linear wide = register_module("wide", nn::Linear(1024, 1024));
    nn::Linear head = register_module("head", nn::Linear(1024, 1));
  } net;
  for (const Tensor& each : net.wide->parameters()) each.requires_grad_(false);
  const Tensor x = torch::randn({256, 1024});
  optim::SGD optimizer(net.parameters(), 0.001);
  fit(truth, steps, optimizer, [&](int) { return net.head(net.wide(x)).square().mean(); });
}

/// tests/interop/test_composer_monitors.py trains the same model in Composer.
LOOP(healthy_twin_of_composers) {
  struct Net : nn::Module {
    nn::Linear hidden = register_module("hidden", nn::Linear(5, 8));
    nn::Tanh tanh = register_module("tanh", nn::Tanh());
    nn::Linear head = register_module("head", nn::Linear(8, 3));
  } net;
  const auto waves = [](std::int64_t count) {
    return torch::arange(count).to(torch::kFloat).square().sin();
  };
  for (const Tensor& each : net.parameters())
    each.detach().copy_(waves(each.numel()).view_as(each) / 2);
  const Tensor batches = waves(120).view({6, 4, 5});
  optim::SGD optimizer(net.parameters(), 0.3);
  fit(truth, steps, optimizer, [&](int step) {
    set_rate(optimizer, 0.3 * std::pow(0.9, step));
    const Tensor x = batches[step % 6];
    return torch::mse_loss(net.head(net.tanh(net.hidden(x))), x.slice(1, 0, 3));
  });
}

LOOP(healthy_single_examples) {
  const Classes task({16}, 1);
  nn::Sequential model = deep_mlp(16, 1, 4);
  optim::SGD optimizer(model->parameters(), 0.05);
  fit(truth, steps, optimizer, [&](int) { return task.loss(model, 1); });
}

LOOP(healthy_folds) {
  const Classes task({16}, 0.5);
  for (int fold = 0; fold < 3; ++fold) {
    nn::Sequential model = deep_mlp(16, 1, 4);
    optim::Adam optimizer(model->parameters(), 0.01);
    fit(truth, steps / 3, optimizer, [&](int) { return task.loss(model); });
  }
}

LOOP(healthy_memorising) {
  const Examples all = smooth_function();
  nn::Sequential model = deep_mlp(16, 2, 1, 64);
  optim::Adam optimizer(model->parameters(), 0.02);
  fit(truth, steps, optimizer,
      [&](int) { return torch::mse_loss(model->forward(all.inputs), all.targets); });
}

LOOP(healthy_hinge_at_zero) {
  const Classes task({16}, 0.3);
  nn::Sequential model = deep_mlp(16, 2, 4);
  optim::Adam optimizer(model->parameters(), 0.01);
  fit(truth, steps, optimizer, [&](int) {
    const auto [x, y] = task.batch();
    return torch::multi_margin_loss(model->forward(x), y);
  });
}

LOOP(healthy_summed_loss) {
  nn::Sequential model = deep_mlp(16, 2, 1);
  optim::Adam optimizer(model->parameters(), 0.01);
  fit(truth, steps, optimizer, [&](int) {
    const auto [x, y] = smooth_function(256);
    return (model->forward(x) - (50 * y)).square().sum();
  });
}

/// One head trains in every other step, and one only in a few. The adapter begins at zero.
/// One head is used in a single step.
LOOP(healthy_rare_head) {
  Regression problem;
  nn::Linear rare = problem.model->register_module("rare", nn::Linear(16, 16));
  problem.train(truth, steps, [&](const Tensor& x) {
    return current_step == fault_step(5) ? rare(x).tanh() : x.tanh();
  });
}

LOOP(healthy_several_heads) {
  struct Net : nn::Module {
    nn::Linear body = register_module("body", nn::Linear(16, 32));
    nn::Linear down = register_module("down", nn::Linear(32, 4));
    nn::Linear up = register_module("up", nn::Linear(4, 32));
    std::array<nn::Linear, 3> heads{register_module("even", nn::Linear(32, 4)),
                                    register_module("odd", nn::Linear(32, 4)),
                                    register_module("rare", nn::Linear(32, 4))};
  } net;
  net.up->weight.detach().zero_();
  const Classes task;
  optim::Adam optimizer(net.parameters(), 0.003);
  fit(truth, steps, optimizer, [&](int step) {
    const auto [x, y] = task.batch();
    const Tensor hidden = net.body(x).relu();
    nn::Linear& head = net.heads.at(step % 70 == 69 ? 2 : step % 2);
    return nn::functional::cross_entropy(head(hidden + net.up(net.down(hidden))), y);
  });
}

/// Most of its vocabulary never comes up.
LOOP(healthy_transformer) {
  struct Net : nn::Module {
    nn::Embedding words = register_module("words", nn::Embedding(256, 32));
    nn::TransformerEncoderLayer layer = register_module(
        "layer", nn::TransformerEncoderLayer(
                     nn::TransformerEncoderLayerOptions(32, 2).dim_feedforward(256)));
    nn::Linear head = register_module("head", nn::Linear(32, 256));
  } net;
  optim::Adam optimizer(net.parameters());
  fit(truth, steps, optimizer, [&](int step) {
    set_rate(optimizer, 0.003 * std::min(1.0, (step + 1) / 50.0));
    const Tensor text = torch::randint(20, {8, 4}, torch::kLong);
    return nn::functional::cross_entropy(net.head(net.layer(net.words(text))).flatten(0, 1),
                                         (text + 1).flatten());
  });
}

LOOP(healthy_clipped_lstm) {
  nn::LSTM model(nn::LSTMOptions(4, 16).num_layers(2));
  optim::Adam optimizer(model->parameters(), 0.01);
  each_step(truth, steps, [&] {
    const Tensor x = torch::randn({12, 8, 4});
    const Tensor loss = torch::mse_loss(std::get<0>(model(x)).slice(2, 0, 4), x.cumsum(0).tanh());
    loss.backward();
    nn::utils::clip_grad_norm_(model->parameters(), 0.1);
    optimizer.step();
    optimizer.zero_grad();
    return loss.item<double>();
  });
}

LOOP(healthy_gan) {
  nn::Sequential generator = deep_mlp(4, 2, 2);
  nn::Sequential critic = deep_mlp<nn::LeakyReLU>(2, 2, 1);
  optim::Adam of_generator(generator->parameters(), 0.001);
  optim::Adam of_critic(critic->parameters(), 0.005);
  const auto judge = [&](const Tensor& points, double label) {
    const Tensor score = critic->forward(points);
    return torch::binary_cross_entropy_with_logits(score, torch::full_like(score, label));
  };
  each_step(truth, steps, [&] {
    const Tensor real = (torch::randn({64, 2}) * 0.2) + (torch::randint(2, {64, 2}) * 3);
    const Tensor fake = generator->forward(torch::randn({64, 4}));
    truth.train(of_critic, [&] { return judge(real, 1) + judge(fake.detach(), 0); });
    return truth.train(of_generator, [&] { return judge(fake, 1); });
  });
}

/// A pole on a cart, which falls unless the cart is pushed beneath it.
struct Pole {
  std::array<float, 2> state{};  // the angle, and its rate
  int age = 0;

  Tensor seen() const { return torch::tensor({state[0] * 5, state[1]}); }
  /// Whether the episode goes on. If not, another begins.
  bool push(std::int64_t side) {
    state[1] += 0.02F * ((15 * state[0]) + (side == 0 ? 14.0F : -14.0F));
    state[0] += 0.02F * state[1];
    if (std::abs(state[0]) < 0.21 && ++age < 100) return true;
    *this = {{(torch::rand({}).item<float>() - 0.5F) / 10, 0}};
    return false;
  }
};

/// Its loss grows as its episodes do, and it acts with gradients on.
LOOP(healthy_reinforce) {
  nn::Sequential policy = deep_mlp(2, 1, 2, 16);
  optim::Adam optimizer(policy->parameters(), 0.01);
  Pole pole;
  fit(truth, steps / 2, optimizer, [&](int) {
    std::vector<Tensor> choices;
    for (bool goes_on = true; goes_on;) {
      const Tensor chances = policy->forward(pole.seen()).log_softmax(0);
      const auto side = chances.exp().multinomial(1).item<std::int64_t>();
      choices.push_back(chances[side]);
      goes_on = pole.push(side);
    }
    return -(torch::stack(choices) * torch::arange(std::ssize(choices), 0, -1)).sum();
  });
}

/// Its loss jumps whenever the target network is replaced.
LOOP(healthy_q_learning) {
  nn::Sequential values = deep_mlp(2, 2, 2);
  nn::Sequential target = deep_mlp(2, 2, 2);
  optim::Adam optimizer(values->parameters(), 0.005);
  Pole pole;
  const Tensor memory =
      torch::zeros({steps, 6});  // before, after, the push, and whether it went on
  fit(truth, steps, optimizer, [&](int step) {
    Tensor batch;
    Tensor wanted;
    {
      const torch::NoGradGuard no_gradients;
      const Tensor before = pole.seen();
      const Tensor noisy = values->forward(before) + torch::randn({2});
      const auto side = noisy.argmax().item<std::int64_t>();
      const bool goes_on = pole.push(side);
      memory[step] = torch::cat(
          {before, pole.seen(), torch::tensor({static_cast<float>(side), goes_on ? 1.0F : 0.0F})});
      for (std::size_t i = 0; step % 100 == 0 && i < values->parameters().size(); ++i)
        target->parameters()[i].copy_(values->parameters()[i]);
      batch = memory.index_select(0, torch::randint(step + 1, {32}, torch::kLong));
      wanted = 1 + (0.99 * batch.slice(1, 5) * target->forward(batch.slice(1, 2, 4)).amax(1, true));
    }
    const Tensor sides = batch.slice(1, 4, 5).to(torch::kLong);
    return torch::mse_loss(values->forward(batch.slice(1, 0, 2)).gather(1, sides), wanted);
  });
}

}  // namespace
}  // namespace loops
