// Loops whose memory grows, each of which says on which line; and sound ones that might look so.
#include <unistd.h>

#include <deque>
#include <thread>

#include "loops/regression.hpp"

namespace loops {
namespace {

/// Trains a small model, and calls `also` after each update.
void train_and(Truth& truth, int steps, const std::function<void(const Tensor& loss)>& also) {
  const Regression problem;
  optim::SGD optimizer(problem.model->parameters(), 0.01);
  each_step(truth, steps, [&] {
    Tensor loss;
    const double value = truth.train(optimizer, [&] { return loss = problem.loss(); });
    also(loss);
    return value;
  });
}

LOOP(leak_of_outputs) {
  nn::Linear model(8, 1024);
  optim::SGD optimizer(model->parameters(), 0.01);
  std::vector<Tensor> outputs;
  each_step(truth, steps, [&] {
    return truth.train(optimizer, [&] {
      const Tensor output = model(here(torch::randn({32, 8})));
      outputs.push_back(output.detach());
      return output.square().mean();
    });
  });
}

LOOP(leak_of_graph) {
  Tensor total = torch::zeros({});
  train_and(truth, steps, [&](const Tensor& loss) {
    total += here(loss);  // which keeps each step's nodes
    if (current_step % 1000 == 999) std::printf("%g\n", total.item<double>());
  });
  // Freeing so long a chain at once would take more stack than some releases allow for.
  total.unsafeReleaseTensorImpl();
}

LOOP(leak_of_losses) {
  nn::Sequential model = mlp(8, 16, 1);
  optim::SGD optimizer(model->parameters(), 0.01);
  std::vector<Tensor> losses;
  each_step(truth, steps, [&] {
    return truth.train(optimizer, [&] {
      const Tensor loss = torch::mean(here(model->forward(torch::randn({4, 8})).square()));
      return losses.emplace_back(loss);
    });
  });
}

LOOP(leak_in_evaluation) {
  nn::Sequential model = mlp(8, 512, 1);
  optim::SGD optimizer(model->parameters(), 0.01);
  std::vector<Tensor> scores;
  each_step(truth, steps, [&] {
    if (current_step % 10 == 9) {
      model->eval();
      const Tensor hidden = model[0]->as<nn::Linear>()->forward(torch::randn({512, 8}));
      scores.push_back(torch::tanh(here(hidden)).mean());
      model->train();
    }
    return truth.train(optimizer,
                       [&] { return model->forward(torch::randn({4, 8})).square().mean(); });
  });
}

/// Neither the first steps nor most others keep anything.
LOOP(leak_now_and_then) {
  std::vector<Tensor> kept;
  train_and(truth, steps, [&](const Tensor&) {
    const Tensor temporary = torch::ones({64, 1024});
    if (current_step > 1000 && current_step % 37 == 0)
      kept.push_back(torch::ones({here(64), 1024}));
  });
}

LOOP(leak_on_another_thread) {
  std::vector<Tensor> cache;
  const auto load = [&] { cache.push_back(torch::ones({here(32), 1024})); };
  train_and(truth, steps, [&](const Tensor&) { std::thread(load).join(); });
}

LOOP(leak_by_concatenation) {
  Tensor history = torch::zeros({0, 1024});
  const Tensor rows = torch::ones({24, 1024});
  train_and(truth, steps, [&](const Tensor&) {
    const Tensor longer = torch::cat({here(history), rows});
    history = longer;
  });
}

LOOP(leak_outside_tensors) {
  std::vector<std::string> log;
  train_and(truth, steps, [&](const Tensor&) { log.emplace_back(400'000, 'x'); });
}

LOOP(steady_replay_buffer) {
  std::deque<Tensor> buffer;
  train_and(truth, steps, [&](const Tensor&) {
    buffer.push_back(torch::ones({64, 1024}));
    if (std::ssize(buffer) > steps * 7 / 10) buffer.pop_front();
  });
}

LOOP(steady_after_warming_up) {
  std::map<int, Tensor> cache;
  train_and(truth, steps, [&](const Tensor&) {
    const int key = torch::randint(50, {}).item<int>();
    if (!cache.contains(key)) cache[key] = torch::ones({256, 1024});
  });
}

LOOP(steady_with_varying_lengths) {
  nn::Sequential model = mlp(8, 256, 1);
  optim::Adam optimizer(model->parameters(), 0.001);
  Tensor batch;
  each_step(truth, steps, [&] {
    batch = torch::ones({torch::randint(1, 8192, {}).item<int>(), 1024});
    return truth.train(optimizer, [&] {
      return model->forward(batch.slice(0, 0, 512).slice(1, 0, 8)).square().mean();
    });
  });
}

LOOP(steady_by_epochs) {
  std::vector<Tensor> predictions;
  Tensor total;
  train_and(truth, steps, [&](const Tensor& loss) {
    if (current_step % (steps / 4) == 0) {
      predictions.clear();
      total = torch::zeros({});
    }
    predictions.push_back(torch::ones({128, 1024}));
    total += loss;
  });
}

LOOP(steady_with_detached_total) {
  Tensor total = torch::zeros({});
  train_and(truth, steps, [&](const Tensor& loss) { total += loss.detach(); });
}

LOOP(memory_of_adam) {
  nn::Sequential model(nn::Linear(784, 512), nn::ReLU(), nn::Linear(512, 10));
  optim::Adam optimizer(model->parameters(), 0.001);
  const Tensor batch = torch::randn({64, 784});
  each_step(truth, steps, [&] {
    return truth.train(optimizer, [&] { return model->forward(batch).square().mean(); });
  });
}

/// Takes address space until there is no more, and touches little of it.
LOOP(memory_until_it_fails) {
  std::vector<Tensor> kept;
  train_and(truth, steps, [&](const Tensor&) {
    if (current_step < fault_step(0)) return;
    const Tensor more = torch::empty({here(4), 1024, 1024});
    kept.push_back(more);
  });
}

/// Waits until its parent has seen what it wants to.
LOOP(memory_until_it_is_killed) {
  std::vector<Tensor> kept;
  train_and(truth, steps, [&](const Tensor&) {
    if (kept.size() < 300) kept.push_back(torch::ones({here(256), 1024}));
    if (kept.size() >= 300 && current_step == steps - 1) pause();
  });
}

}  // namespace
}  // namespace loops
