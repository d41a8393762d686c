// Loops that spend their time in different places.
#include <torch/data/dataloader.h>
#include <torch/data/datasets.h>
#include <torch/data/transforms/stack.h>

#include <thread>

#include "loops/regression.hpp"

namespace loops {
namespace {

using namespace std::chrono_literals;

struct WideRegression {
  nn::Sequential model = mlp(128, 256, 1);
  optim::SGD optimizer{model->parameters(), 0.001};
  Tensor inputs = torch::randn({128, 128});

  Tensor loss(const Tensor& x) { return torch::mse_loss(model->forward(x), x.mean(1, true)); }
  Truth::Losses train(Truth& truth, const Tensor& x) {
    return {{"loss", truth.train(optimizer, [&] { return loss(x); })}};
  }
};

LOOP(plain) {
  WideRegression task;
  truth.repeat(steps, [&](int) {
    return task.train(truth, truth.in("data", [] { return torch::randn({128, 128}); }));
  });
}

/// `plain`, with each step drawn out by a tenth.
LOOP(faulty_a_tenth_slower) {
  using Clock = std::chrono::steady_clock;
  WideRegression task;
  Clock::time_point began = Clock::now();
  truth.repeat(steps, [&](int) {
    const auto losses =
        task.train(truth, truth.in("data", [] { return torch::randn({128, 128}); }));
    const Clock::time_point end = Clock::now() + ((Clock::now() - began) / 10);
    while ((began = Clock::now()) < end) {
    }
    return losses;
  });
}

/// `plain`, with `milliseconds` of the program's own work in each step.
void plain_with_work(Truth& truth, int steps, const std::function<double(int)>& milliseconds) {
  WideRegression task;
  truth.repeat(steps, [&](int step) {
    simulate(milliseconds(step));
    return task.train(truth, truth.in("data", [] { return torch::randn({128, 128}); }));
  });
}

LOOP(faulty_rare_stalls) {
  plain_with_work(truth, steps, [](int step) { return step % 100 == 99 ? 20 : 0; });
}

/// They begin after CALM_SECONDS.
LOOP(faulty_rare_waits) {
  WideRegression task;
  const char* calm = std::getenv("CALM_SECONDS");
  const auto begin = std::chrono::steady_clock::now() +
                     std::chrono::seconds(calm != nullptr ? std::stoi(calm) : 0);
  truth.repeat(steps, [&](int step) {
    if (step % 100 == 99 && std::chrono::steady_clock::now() >= begin)
      std::this_thread::sleep_for(here(30ms));
    return task.train(truth, task.inputs);
  });
}

LOOP(faulty_late_slowdown) {
  plain_with_work(truth, steps, [&](int step) { return step > steps / 2 ? 0.4 : 0; });
}

LOOP(slow_loader) {
  WideRegression task;
  truth.repeat(steps, [&](int) {
    truth.in("data", [] { std::this_thread::sleep_for(10ms); });
    return task.train(truth, task.inputs);
  });
}

/// After each update it computes a metric, which records gradients and is no forward pass.
LOOP(slow_loader_with_metric) {
  WideRegression task;
  truth.repeat(steps, [&](int) {
    truth.in("data", [] { std::this_thread::sleep_for(10ms); });
    Tensor loss;
    truth.train(task.optimizer, [&] { return loss = task.loss(task.inputs); });
    return Truth::Losses{{"loss", (loss * 2).item<double>() / 2}};
  });
}

LOOP(simulator) {
  WideRegression task;
  truth.repeat(steps, [&](int) {
    simulate(2);
    return task.train(truth, task.inputs);
  });
}

/// Its simulator is written with operators.
LOOP(tensor_simulator) {
  WideRegression task;
  Tensor field = torch::rand({256, 256});
  truth.repeat(steps, [&](int) {
    for (int i = 0; i < 12; ++i) field = ((field * 3).sin() + field.cos()).tanh();
    return task.train(truth, task.inputs);
  });
}

LOOP(accumulate) {
  WideRegression task;
  truth.repeat(steps, [&](int) {
    truth.zero_grad(task.optimizer);
    double total = 0;
    for (int part = 0; part < 4; ++part) {
      const Tensor x = truth.in("data", [] {
        std::this_thread::sleep_for(5ms);
        return torch::randn({32, 128});
      });
      const Tensor loss = truth.in("forward", [&] { return task.loss(x) / 4; });
      truth.backward(loss);
      total += loss.item<double>();
    }
    truth.step(task.optimizer);
    return Truth::Losses{{"loss", total}};
  });
}

struct Decoded : torch::data::datasets::Dataset<Decoded> {
  std::size_t count;
  Tensor all = torch::randn({16, 128});

  explicit Decoded(std::size_t samples) : count(samples) {}
  torch::data::Example<> get(std::size_t index) override {
    simulate(0.3);
    return {all[static_cast<std::int64_t>(index % 16)], all[0][0]};
  }
  std::optional<std::size_t> size() const override { return count; }
};

void train_from_loader(Truth& truth, int steps, std::size_t workers) {
  WideRegression task;
  const auto loader = torch::data::make_data_loader<torch::data::samplers::SequentialSampler>(
      Decoded(steps * 16UL).map(torch::data::transforms::Stack<>()),
      torch::data::DataLoaderOptions(16).workers(workers));
  auto batch = loader->begin();
  truth.repeat(steps, [&](int step) {
    return task.train(truth, truth.in("data", [&] { return (step > 0 ? ++batch : batch)->data; }));
  });
}

LOOP(data_loader) { train_from_loader(truth, steps, 0); }
LOOP(data_loader_with_workers) { train_from_loader(truth, steps, 1); }

LOOP(evaluation) {
  WideRegression task;
  const auto evaluate = [&] {
    const torch::NoGradGuard no_grad;
    task.model->eval();
    for (int i = 0; i < 30; ++i) {
      std::this_thread::sleep_for(500us);
      task.loss(torch::randn({128, 128})).item<double>();
    }
    task.model->train();
  };
  truth.repeat(steps, [&](int step) {
    if (step % 10 == 9) truth.in("eval", evaluate);
    return task.train(truth, task.inputs);
  });
  truth.in("eval", evaluate);
  std::this_thread::sleep_for(200ms);  // as if it saved the model
}

/// A rollout, and then several epochs of updates on it.
LOOP(ppo) {
  nn::Sequential policy = mlp(64, 512, 4);
  optim::Adam optimizer(policy->parameters(), 0.001);
  Tensor states;
  truth.repeat(steps, [&](int step) {
    if (step % 8 == 0) {
      const torch::NoGradGuard no_grad;
      std::vector<Tensor> seen;
      for (int i = 0; i < 32; ++i) {
        truth.in("inference", [&] {
          policy->forward(seen.emplace_back(torch::randn({16, 64}))).softmax(1).multinomial(1);
        });
        simulate(1);
      }
      states = truth.in("inference", [&] { return torch::cat(seen); });
    }
    const Tensor x =
        truth.in("data", [&] { return states.slice(0, step % 4, 512, 4).contiguous(); });
    const auto loss = [&] { return -policy->forward(x).log_softmax(1).mean(); };
    return Truth::Losses{{"loss", truth.train(optimizer, loss)}};
  });
}

/// The environment is another process, so the loop waits for it.
LOOP(remote_environment) {
  WideRegression task;
  truth.repeat(steps, [&](int) {
    truth.in("inference", [&] {
      const torch::NoGradGuard no_grad;
      task.model->forward(task.inputs).argmax();
    });
    std::this_thread::sleep_for(3ms);
    return task.train(truth, task.inputs);
  });
}

/// The simulator runs in the middle of the forward pass.
LOOP(reinforce) {
  nn::Sequential policy = mlp(64, 256, 4);
  optim::Adam optimizer(policy->parameters(), 0.001);
  truth.repeat(steps, [&](int) {
    const auto episode = [&] {
      std::vector<Tensor> log_probabilities;
      for (int i = 0; i < 8; ++i) {
        log_probabilities.push_back(policy->forward(torch::randn({32, 64})).log_softmax(1).mean());
        truth.in("other", [] { simulate(0.7); });
      }
      return -torch::stack(log_probabilities).sum();
    };
    return Truth::Losses{{"loss", truth.train(optimizer, episode)}};
  });
}

}  // namespace
}  // namespace loops
