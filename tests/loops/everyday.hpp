// The data, models and loops that mistakes.cpp and look_alikes.cpp share.
#pragma once

#include <c10/util/FunctionRef.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/rnn.h>
#include <torch/nn/modules/transformerlayer.h>
#include <torch/optim/schedulers/step_lr.h>

#include "loops/tasks.hpp"

namespace loops::everyday {

namespace F = nn::functional;

template <class Result>
using OfBatch = c10::function_ref<Result(const Tensor& x, const Tensor& y)>;

/// Points of 32 features, around one centre for each of ten classes.
struct Blobs {
  Tensor centres = torch::randn({10, 32});

  Examples batch(int size = 64, double noise = 1.5) const {
    const Tensor labels = torch::randint(10, {size}, torch::kLong);
    return {centres.index_select(0, labels) + (noise * torch::randn({size, 32})), labels};
  }
};

/// Of four classes, with pixels from 0 to 1.
struct Images {
  Tensor patterns = torch::rand({4, 1, 8, 8});

  Examples batch(int size = 16) const {
    const Tensor labels = torch::randint(4, {size}, torch::kLong);
    const Tensor clean = patterns.index_select(0, labels);
    return {(0.7 * clean) + (0.3 * torch::rand_like(clean)), labels};
  }
};

/// Token ids, and the token that follows each.
struct Text {
  static Examples batch() {
    const Tensor tokens = (torch::randint(300, {8}, torch::kLong) + torch::arange(7).view({7, 1}));
    return {tokens.slice(0, 0, 6) % 300, tokens.slice(0, 1) % 300};
  }
};

inline nn::Sequential network(int outputs = 10, bool has_norm = false) {
  nn::Sequential model;
  model->push_back("body", nn::Linear(32, 64));
  if (has_norm) {
    model->push_back("norm", nn::BatchNorm1d(64));
    model->push_back("drop", nn::Dropout(0.5));
  }
  model->push_back("act", nn::ReLU());
  model->push_back("head", nn::Linear(64, outputs));
  return model;
}

inline nn::Sequential regressor(int inputs = 8) { return deep_mlp<nn::Tanh>(inputs, 2, 1, 64); }

inline nn::Sequential cnn(bool has_norm = false) {
  nn::Sequential model(nn::Conv2d(1, 8, 3));
  if (has_norm) model->push_back(nn::BatchNorm2d(8));
  model->push_back(nn::ReLU());
  model->push_back(nn::MaxPool2d(2));
  model->push_back(nn::Flatten());
  model->push_back(nn::Linear(72, 4));
  return model;
}

/// Reads 32 features as four moments of eight.
struct Recurrent : nn::Module {
  nn::GRU rnn = register_module("rnn", nn::GRU(nn::GRUOptions(8, 16).batch_first(true)));
  nn::Linear head;

  explicit Recurrent(int outputs = 10) : head(register_module("head", nn::Linear(16, outputs))) {}
  Tensor forward(const Tensor& x) { return head(std::get<1>(rnn(x.view({-1, 4, 8})))[0]); }
};

struct Transformer : nn::Module {
  nn::Embedding words = register_module("words", nn::Embedding(300, 16));
  nn::TransformerEncoderLayer layer = register_module(
      "layer",
      nn::TransformerEncoderLayer(nn::TransformerEncoderLayerOptions(16, 2).dim_feedforward(32)));
  nn::Linear head = register_module("head", nn::Linear(16, 300));

  Tensor forward(const Tensor& x) { return head(layer(words(x))); }
};

inline optim::SGDOptions momentum(double rate = 0.01) {
  return optim::SGDOptions(rate).momentum(0.9);
}

inline double update(optim::Optimizer& optimizer, const Tensor& loss) {
  optimizer.zero_grad();
  loss.backward();
  optimizer.step();
  return loss.item<double>();
}

/// `body` trains on a batch, and returns the loss.
template <class Data>
void each_batch(Truth& truth, int steps, const Data& data, OfBatch<double> body) {
  each_step(truth, steps, [&] {
    const auto [x, y] = data.batch();
    return body(x, y);
  });
}

template <class Data>
void fit_batches(Truth& truth, int steps, const Data& data, optim::Optimizer& optimizer,
                 OfBatch<Tensor> loss_of) {
  each_batch(truth, steps, data,
             [&](const Tensor& x, const Tensor& y) { return update(optimizer, loss_of(x, y)); });
}

inline bool ends_epoch(int length) { return current_step % length == length - 1; }

/// In epochs of 30 steps, each followed by an evaluation. The rate falls after every fourth.
inline void fit_epochs(Truth& truth, int steps, nn::Module& model, optim::Optimizer& optimizer,
                       OfBatch<Tensor> loss_of) {
  const Blobs data;
  optim::StepLR scheduler(optimizer, 4, 0.1);
  each_batch(truth, steps, data, [&](const Tensor& x, const Tensor& y) {
    const double loss = update(optimizer, loss_of(x, y));
    if (!ends_epoch(30)) return loss;
    scheduler.step();
    const torch::NoGradGuard no_gradients;
    const Examples held_out = data.batch(1000);
    model.eval();
    loss_of(held_out.inputs, held_out.targets);
    model.train();
    return loss;
  });
}

inline auto cross_entropy_of(nn::Sequential& model) {
  return [&](const Tensor& x, const Tensor& y) { return F::cross_entropy(model->forward(x), y); };
}

struct Classifier : nn::Module {
  nn::Linear body{32, 64};
  nn::BatchNorm1d norm{64};
  nn::Dropout drop{0.3};
  nn::Linear head{64, 10};

  explicit Classifier(bool registers_body) {
    if (registers_body) register_module("body", body);
    register_module("norm", norm);
    register_module("drop", drop);
    register_module("head", head);
  }
  Tensor forward(const Tensor& x) { return head(drop(torch::relu(norm(body(x))))); }
};

/// A Classifier and its table of examples, whose last quarter is held out.
struct Classification {
  Tensor inputs = torch::randn({8192, 32});
  Tensor labels = inputs.mm(torch::randn({32, 10})).argmax(1);
  std::shared_ptr<Classifier> net;

  explicit Classification(bool registers_body = true)
      : net(std::make_shared<Classifier>(registers_body)) {}

  Examples batch() const {
    const Tensor rows = torch::randint(6144, {64}, torch::kLong);
    return {inputs.index_select(0, rows), labels.index_select(0, rows)};
  }
  Tensor loss(const Tensor& x, const Tensor& y) const {
    return torch::cross_entropy_loss(net->forward(x), y);
  }
  double accuracy(const Tensor& scores) const {
    return (scores.argmax(1) == labels.slice(0, 6144)).to(torch::kFloat).mean().item<double>();
  }
  void evaluate() const {
    const torch::NoGradGuard no_gradients;
    net->eval();
    accuracy(net->forward(inputs.slice(0, 6144)));
    net->train();
  }
  /// Evaluates after every 50 steps.
  void run(Truth& truth, int steps, OfBatch<double> body) const {
    each_batch(truth, steps, *this, [&](const Tensor& x, const Tensor& y) {
      const double value = body(x, y);
      if (ends_epoch(50)) evaluate();
      return value;
    });
  }
  void train(Truth& truth, int steps, optim::Optimizer& optimizer, OfBatch<Tensor> loss_of) const {
    run(truth, steps, [&](const Tensor& x, const Tensor& y) {
      return truth.train(optimizer, [&] { return loss_of(x, y); });
    });
  }
  void train_at(Truth& truth, int steps, double rate) const {
    optim::SGD optimizer(net->parameters(), rate);
    train(truth, steps, optimizer, [&](const Tensor& x, const Tensor& y) { return loss(x, y); });
  }
};

/// At a high rate, the hidden units switch off for good. The seed decides whether, and when.
inline void fit_relu_stack(Truth& truth, int steps, double rate, int seed = 3) {
  torch::manual_seed(seed);
  nn::Sequential model(nn::Linear(32, 64), nn::ReLU(), nn::Linear(64, 32), nn::ReLU(),
                       nn::Linear(32, 10));
  optim::SGD optimizer(model->parameters(), optim::SGDOptions(rate).momentum(0.5));
  const Tensor teacher = torch::randn({32, 10});
  fit(truth, steps, optimizer, [&](int) {
    const Tensor x = torch::rand({64, 32});
    return torch::cross_entropy_loss(model->forward(x), (x - 0.5).mm(teacher).argmax(1));
  });
}

/// Plays moves one at a time, and then makes four updates. `value_of` judges a state.
inline void fit_rollouts(Truth& truth, int steps, nn::Sequential& model, int moves,
                         c10::function_ref<Tensor(const Tensor&)> value_of) {
  optim::Adam optimizer(model->parameters(), 1e-3);
  Examples played;
  fit(truth, steps, optimizer, [&](int step) {
    if (step % 4 == 0) {
      std::vector<Tensor> states;
      std::vector<Tensor> values;
      for (int move = 0; move < moves; ++move) {
        states.push_back(torch::rand({1, 8}));
        values.push_back(value_of(states.back()));
      }
      played.inputs = torch::cat(states);
      played.targets = (0.5 * torch::cat(values).detach()) + played.inputs.sum(1, true);
    }
    return torch::mse_loss(model->forward(played.inputs), played.targets);
  });
}

}  // namespace loops::everyday
