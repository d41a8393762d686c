// A small problem, into whose model a test can put a function of its own.
#pragma once

#include <cstdlib>
#include <cstring>
#include <source_location>

#include "loops/truth.hpp"

namespace loops {

inline int current_step = 0;

/// The step in which a loop goes wrong: the variable FAULT_STEP, or else `usual`.
inline int fault_step(int usual) {
  static const char* const chosen = std::getenv("FAULT_STEP");
  return chosen != nullptr ? std::stoi(chosen) : usual;
}

/// Says on which line the fault is that a test looks for.
inline void say_planted(const std::source_location& at) {
  static const std::source_location first = [&] {
    std::fprintf(stderr, "planted: %s:%u\n", std::strrchr(at.file_name(), '/') + 1, at.line());
    return at;
  }();
  static_cast<void>(first);
}

template <class Value>
Value here(Value value, std::source_location at = std::source_location::current()) {
  say_planted(at);
  return value;
}

/// `body` returns the step's loss.
inline void each_step(Truth& truth, int steps, const std::function<double()>& body) {
  truth.repeat(steps, [&](int step) {
    current_step = step;
    return Truth::Losses{{"loss", body()}};
  });
}

struct Regression {
  using Middle = std::function<Tensor(const Tensor&)>;
  struct Net : nn::Module {
    nn::Linear hidden = register_module("hidden", nn::Linear(8, 16));
    nn::Linear head = register_module("head", nn::Linear(16, 1));
  };
  std::shared_ptr<Net> model = std::make_shared<Net>();

  Tensor loss(const Middle& middle = torch::tanh) const {
    const Tensor x = torch::randn({4, 8});
    return torch::mse_loss(model->head(middle(model->hidden(x))), x.mean(1, true));
  }
  void train(Truth& truth, int steps, const Middle& middle) const {
    optim::SGD optimizer(model->parameters(), 0.01);
    each_step(truth, steps, [&] { return truth.train(optimizer, [&] { return loss(middle); }); });
  }
};

}  // namespace loops
