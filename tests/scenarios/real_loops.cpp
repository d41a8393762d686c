// Loops that look nothing like a tutorial's. Each prints a line a step, whose first number falls as
// it learns.
#include <ATen/CPUGeneratorImpl.h>
#include <torch/csrc/autograd/autograd.h>

#include <thread>

#include "scenario.hpp"

namespace scenario {
namespace {

constexpr int loop_steps = 120;

void tell(looptap::Run& run, double error, const at::Tensor& loss) {
  std::printf("%.17g %a\n", error, loss.item<double>());
  run.log("loss", loss.item<double>());
}

void descend(looptap::Run& run, torch::optim::Optimizer& optimizer, const at::Tensor& loss) {
  optimizer.zero_grad();
  looptap::backward(run, loss);
  optimizer.step();
}

struct Rollout {
  std::vector<at::Tensor> states;
  std::vector<at::Tensor> actions;
};

/// One state at a time, with a generator of its own.
Rollout act(looptap::Run& run, nn::Sequential policy, std::uint64_t seed) {
  LOOPTAP_SPAN(run, "rollout");
  const torch::NoGradGuard no_grad;
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  Rollout rollout;
  for (int i = 0; i < 1000; ++i) {
    rollout.states.push_back(torch::randn({1, 2}, generator));
    rollout.actions.push_back(
        policy->forward(rollout.states.back()).softmax(1).multinomial(1, false, generator));
  }
  return rollout;
}

/// For u' = -u. Its forward differentiates its own output.
struct DecayResidual : nn::Module {
  nn::Sequential net =
      register_module("net", nn::Sequential(nn::Linear(1, 16), nn::Tanh(), nn::Linear(16, 1)));

  at::Tensor forward(const at::Tensor& time) {
    LOOPTAP_FORWARD(time);
    const at::Tensor u = net->forward(time);
    return torch::autograd::grad({u.sum()}, {time}, {}, true, true)[0] + u;
  }
};

}  // namespace

/// Two models, two optimizers and three backward passes a batch.
void gan(looptap::Run& run) {
  torch::manual_seed(0);
  nn::Sequential generator(nn::Linear(4, 16), nn::ReLU(), nn::Linear(16, 1));
  nn::Sequential critic(nn::Linear(1, 16), nn::LeakyReLU(), nn::Linear(16, 1));
  torch::optim::Adam of_generator(generator->parameters(), 0.005);
  torch::optim::Adam of_critic(critic->parameters(), 0.02);
  looptap::watch(run, *generator, "generator");
  looptap::watch(run, *critic, "critic");
  looptap::watch(run, of_generator, "generator");
  looptap::watch(run, of_critic, "critic");
  const auto judge = [&](const at::Tensor& samples, double label) {
    at::Tensor loss = torch::binary_cross_entropy_with_logits(critic->forward(samples),
                                                              torch::full({64, 1}, label));
    looptap::backward(run, loss);
    return loss;
  };
  for (auto i = run.position().batch; i < loop_steps; ++i) {
    const auto step = run.step();
    of_critic.zero_grad();
    judge(torch::randn({64, 1}) + 3, 1);
    const at::Tensor fake = generator->forward(torch::randn({64, 4}));
    judge(fake.detach(), 0);
    of_critic.step();
    of_generator.zero_grad();
    const at::Tensor loss = judge(fake, 1);
    of_generator.step();
    tell(run, std::abs(fake.mean().item<double>() - 3), loss);
  }
}

/// No epochs, and new actor threads that make 2,000 forward passes between updates.
void reinforce(looptap::Run& run) {
  torch::manual_seed(0);
  nn::Sequential policy(nn::Linear(2, 2));
  torch::optim::Adam optimizer(policy->parameters(), 0.5);
  looptap::watch(run, *policy);
  looptap::watch(run, optimizer);
  for (auto i = run.position().batch; i < 10; ++i) {
    std::array<Rollout, 2> rollouts;
    {
      const std::jthread first([&] { rollouts[0] = act(run, policy, 2 * i); });
      const std::jthread second([&] { rollouts[1] = act(run, policy, (2 * i) + 1); });
    }
    const auto step = run.step();
    const at::Tensor states =
        torch::cat({torch::cat(rollouts[0].states), torch::cat(rollouts[1].states)});
    const at::Tensor actions =
        torch::cat({torch::cat(rollouts[0].actions), torch::cat(rollouts[1].actions)});
    const at::Tensor reward = actions.eq(states.argmax(1, true)).to(at::kFloat);
    const at::Tensor loss =
        -(policy->forward(states).log_softmax(1).gather(1, actions) * (reward - reward.mean()))
             .mean();
    descend(run, optimizer, loss);
    tell(run, 1 - reward.mean().item<double>(), loss);
  }
}

/// No module: points that cover some data, which double in number and get a new optimizer.
void raw_tensors(looptap::Run& run) {
  torch::manual_seed(0);
  const at::Tensor data = torch::randn({128, 2}) * 3;
  at::Tensor points = torch::randn({2, 2});
  for (int stage = 0; stage < 3; ++stage) {
    points = torch::cat({points, points + 0.1}).detach().requires_grad_();
    torch::optim::Adam optimizer({points}, 0.1);
    looptap::watch(run, points, "points");
    looptap::watch(run, optimizer, "adam");
    for (int i = 0; i < loop_steps / 3; ++i) {
      const auto step = run.step();
      const at::Tensor loss = (data.unsqueeze(1) - points).square().sum(2).amin(1).mean();
      descend(run, optimizer, loss);
      tell(run, loss.item<double>(), loss);
    }
  }
}

void physics(looptap::Run& run) {
  torch::manual_seed(0);
  DecayResidual model;
  torch::optim::Adam optimizer(model.parameters(), 0.02);
  looptap::watch(run, model);
  looptap::watch(run, optimizer);
  for (auto i = run.position().batch; i < loop_steps; ++i) {
    const auto step = run.step();
    const at::Tensor start = model.net->forward(torch::zeros({1, 1}));
    const at::Tensor loss = model.forward(torch::rand({32, 1}).requires_grad_()).square().mean() +
                            (start - 1).square().sum();
    descend(run, optimizer, loss);
    tell(run, loss.item<double>(), loss);
  }
}

/// It leaves its first epoch by `break`, and its second by an exception, which it catches.
void leaves_early(looptap::Run& run) {
  torch::manual_seed(0);
  nn::Linear model(3, 1);
  torch::optim::SGD optimizer(model->parameters(), 0.02);
  looptap::watch(run, *model);
  looptap::watch(run, optimizer);
  try {
    for (int round = 0;; ++round) {
      const auto epoch = run.epoch(1000);
      for (int i = 1;; ++i) {
        const auto step = run.step();
        const at::Tensor x = torch::randn({16, 3});
        const at::Tensor loss = torch::mse_loss(model(x), x.sum(1, true));
        descend(run, optimizer, loss);
        tell(run, loss.item<double>(), loss);
        if (i < loop_steps / 2) continue;
        if (round == 0) break;
        throw std::range_error("enough");
      }
    }
  } catch (const std::range_error& reason) {
    std::fprintf(stderr, "%s\n", reason.what());
  }
}

}  // namespace scenario
