// Loops with a NaN planted in step 5 or FAULT_STEP, each of which says on which line.
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/embedding.h>

#include <source_location>

#include "loops/regression.hpp"

namespace loops {
namespace {

bool is_faulty() { return current_step == fault_step(5); }

/// `bad` in the step with the fault, and else `sound`.
template <class Value>
Value plant(Value sound, std::type_identity_t<Value> bad,
            std::source_location at = std::source_location::current()) {
  if (!is_faulty()) return sound;
  say_planted(at);
  return bad;
}

struct GateImpl : nn::Module {
  nn::Linear side = register_module("side", nn::Linear(16, 16));
  bool is_broken = false;

  Tensor forward(const Tensor& x) {
    const Tensor angle = torch::acos(x.tanh() * (is_broken ? plant(0.5, 50) : 0.5));
    return side(angle);
  }
};
TORCH_MODULE(Gate);

struct Gated : nn::Module {
  nn::Linear first = register_module("first", nn::Linear(8, 16));
  nn::ModuleList gates = register_module("gates", nn::ModuleList(Gate(), Gate(), Gate()));

  Tensor forward(Tensor x) {
    x = first(x);
    for (const auto& gate : *gates) x = gate->as<Gate>()->forward(x);
    return x.mean(1, true);
  }
};

LOOP(nan_in_own_module) {
  Gated model;
  model.gates[1]->as<Gate>()->is_broken = true;
  optim::SGD optimizer(model.parameters(), 0.01);
  each_step(truth, steps, [&] {
    return truth.train(optimizer,
                       [&] { return model.forward(torch::randn({4, 8})).square().mean(); });
  });
}

LOOP(nan_in_place) {
  Regression().train(truth, steps, [](const Tensor& x) {
    Tensor y = x - x.detach();
    y.div_(plant(2.0, 0));
    return y + x;
  });
}

LOOP(nan_in_slice) {
  Regression().train(truth, steps, [](const Tensor& x) {
    Tensor y = torch::full_like(x, NAN);  // as torch::empty may be
    for (int row = 0; row < x.size(0); ++row) y[row] = x[row].square() + 1;
    y[2].sub_(is_faulty() ? 100 : 0);
    y[2].pow_(plant(1.0, 0.5));
    return y;
  });
}

LOOP(nan_by_overflow) {
  Regression().train(truth, steps, [](const Tensor& x) {
    const Tensor weights = torch::exp(x.abs() * plant(1.0, 1e4));
    return weights / weights.sum(1, true);
  });
}

LOOP(nan_by_log_of_zero) {
  Regression().train(truth, steps, [](const Tensor& x) {
    const Tensor p = x.relu();
    const Tensor logarithm = torch::log(p + plant(1e-3, 0));
    return p * logarithm;
  });
}

/// Arithmetic on a NaN raises no flag.
LOOP(nan_in_factor) {
  Regression().train(truth, steps, [](const Tensor& x) {
    const Tensor scaled = x * plant(0.5, NAN);
    return scaled + 1;
  });
}

LOOP(nan_by_mean_of_nothing) {
  Regression().train(truth, steps, [](const Tensor& x) {
    const Tensor mean = x.narrow(0, 0, plant(2, 0)).mean(0);
    return x + mean;
  });
}

LOOP(nan_in_gradient_of_divisor) {
  Regression().train(truth, steps, [](const Tensor& x) {
    const Tensor quotient = x.tanh() / (x - x.detach() + plant(1.0, 1e-30));
    return x + (quotient * (is_faulty() ? 1e-30 : 1));
  });
}

LOOP(nan_in_masked_row) {
  Regression().train(truth, steps, [](const Tensor& x) {
    const Tensor mask = torch::arange(16) > (is_faulty() ? -1 : 7);
    const Tensor scores = x.masked_fill(mask, -INFINITY);
    return scores.softmax(plant(1, 1)) * 2;
  });
}

LOOP(nan_in_bfloat16) {
  Regression().train(truth, steps, [](const Tensor& x) {
    const Tensor low = x.to(torch::kBFloat16).square();
    const Tensor root = torch::rsqrt(low + plant(1.0, -100));
    return root.to(torch::kFloat);
  });
}

LOOP(nan_in_half_cast) {
  Regression().train(truth, steps, [](const Tensor& x) {
    const Tensor low = (x * plant(1.0, 1e9)).to(torch::kHalf);
    return low.to(torch::kFloat);
  });
}

LOOP(nan_in_backward) {
  Regression().train(truth, steps, [](const Tensor& x) {
    const Tensor root = torch::sqrt((x - x.detach()).abs() + plant(1.0, 0));
    return x + root;
  });
}

LOOP(nan_behind_where) {
  Regression().train(truth, steps, [](const Tensor& x) {
    const Tensor root = torch::sqrt(x + plant(100.0, 0));
    return torch::where(x > 0, root / 10, x);
  });
}

struct Reciprocal : torch::autograd::Function<Reciprocal> {
  using Context = torch::autograd::AutogradContext;
  static Tensor forward(Context* context, const Tensor& x, double ahead, double back) {
    context->saved_data["divisor"] = back;
    return (x / ahead).view_as(x);
  }
  static std::vector<Tensor> backward(Context* context, std::vector<Tensor> gradients) {
    return {gradients[0] / context->saved_data["divisor"].toDouble(), {}, {}};
  }
};

LOOP(nan_in_function) {
  Regression().train(truth, steps, [](const Tensor& x) {
    const Tensor y = Reciprocal::apply(x, plant(1.0, 0), 1.0);
    return y * 2;
  });
}

LOOP(nan_in_function_backward) {
  Regression().train(truth, steps, [](const Tensor& x) {
    const Tensor y = Reciprocal::apply(x, 1.0, plant(1.0, 0));
    return y * 2;
  });
}

/// The line that reads the batch is planted, and for `operators` the one that spoils it.
void train_on_bad_data(Truth& truth, int steps, bool plants_maker) {
  nn::Linear model(8, 1);
  optim::SGD optimizer(model->parameters(), 0.01);
  each_step(truth, steps, [&] {
    const double shift = is_faulty() ? -0.5 : 1;
    const Tensor x = torch::log(torch::rand({4, 8}) + (plants_maker ? plant(1.0, shift) : shift));
    const Tensor scaled = x * 0.5;
    return truth.train(optimizer, [&] {
      const Tensor output = model(plants_maker ? scaled : plant(scaled, scaled));
      return output.square().mean();
    });
  });
}
LOOP(nan_in_data) { train_on_bad_data(truth, steps, false); }
LOOP(nan_in_data_code) { train_on_bad_data(truth, steps, true); }

/// One weight too large to be scanned in each step, and no small one that would give it away.
LOOP(nan_in_update) {
  nn::Linear model(nn::LinearOptions(128, 128).bias(false));
  optim::SGD optimizer(model->parameters(), 0.01);
  each_step(truth, steps, [&] {
    optimizer.zero_grad();
    const Tensor loss = model(torch::randn({4, 128})).square().mean();
    loss.backward();
    optimizer.param_groups()[0].options().set_lr(is_faulty() ? NAN : 0.01);
    plant(&optimizer, &optimizer)->step();
    return loss.item<double>();
  });
}

LOOP(nan_in_own_update) {
  const Regression problem;
  each_step(truth, steps, [&] {
    problem.model->zero_grad();
    const Tensor loss = problem.loss();
    loss.backward();
    const torch::NoGradGuard no_grad;
    for (const Tensor& each : problem.model->parameters()) {
      const Tensor scale = torch::sqrt(each.grad().square() + plant(1.0, -100));
      each.addcdiv_(each.grad(), scale, -0.01);
    }
    return loss.item<double>();
  });
}

LOOP(nan_in_running_variance) {
  nn::BatchNorm1d norm(16);
  Regression problem;
  problem.model->register_module("norm", norm);
  problem.train(truth, steps, [&](const Tensor& x) {
    const Tensor y = norm(x * plant(1.0, 1e22));
    return y * 2;
  });
}

LOOP(nan_written_to_buffer) {
  nn::BatchNorm1d norm(16);
  Regression problem;
  problem.model->register_module("norm", norm);
  problem.train(truth, steps, [&](const Tensor& x) {
    norm->running_mean[3].fill_(plant(0.0, NAN));
    return norm(x);
  });
}

LOOP(nan_that_is_skipped) {
  const Regression problem;
  optim::SGD optimizer(problem.model->parameters(), 0.01);
  each_step(truth, steps, [&] {
    Tensor loss = torch::log(problem.loss() + plant(1.0, -100));
    if (std::isnan(loss.item<double>())) return 0.0;
    return truth.train(optimizer, [&] { return loss; });
  });
}

LOOP(nan_in_gradient_that_is_skipped) {
  const Regression problem;
  optim::SGD optimizer(problem.model->parameters(), 0.01);
  each_step(truth, steps, [&] {
    optimizer.zero_grad();
    const Tensor loss = problem.loss([](const Tensor& x) {
      const Tensor root = torch::sqrt(x - x.detach() + plant(1.0, 0));
      return x + root;
    });
    loss.backward();
    if (problem.model->hidden->bias.grad().isfinite().all().item<bool>()) optimizer.step();
    return loss.item<double>();
  });
}

/// A teacher's result reaches the student without its graph, as it is or through more operators.
void distil(Truth& truth, int steps, bool is_rescaled) {
  nn::Linear teacher(16, 16);
  Regression().train(truth, steps, [&](const Tensor& x) {
    const Tensor target = torch::log(teacher(x.detach()).abs() + plant(1.0, -100));
    return x - (is_rescaled ? target.detach() / 2 : target.detach());
  });
}
LOOP(nan_behind_detach) { distil(truth, steps, false); }
LOOP(rescaled_nan_behind_detach) { distil(truth, steps, true); }

/// Only the last of its threads overflows, in an operator that is not scanned for its own sake.
LOOP(nan_on_a_worker) {
  torch::set_num_threads(2);
  const Tensor scale = torch::ones({1 << 16}, torch::requires_grad());
  Regression().train(truth, steps, [&](const Tensor& x) {
    scale.detach()[-1] = is_faulty() ? 1e30 : 1;
    const Tensor square = scale * plant(scale, scale);
    return x + square.tanh().mean() * square.mean();
  });
}

/// It has no flag raised, and none of the write's first values is bad.
LOOP(unseen_nan_in_buffer) {
  Regression problem;
  const Tensor history = problem.model->register_buffer("history", torch::zeros({16}));
  problem.train(truth, steps, [&](const Tensor& x) {
    Tensor change = torch::zeros({16});
    if (is_faulty()) change.data_ptr<float>()[9] = NAN;
    history.add_(plant(change, change));
    return x.tanh();
  });
}

LOOP(unseen_nan_on_new_branch) {
  Regression().train(truth, steps, [](const Tensor& x) {
    if (current_step < fault_step(5)) return x.tanh();
    return x + (x.tanh() / (x - x.detach() + 1e-30) * 1e-30);
  });
}

LOOP(unseen_nan_in_evaluation) {
  const Regression problem;
  optim::SGD optimizer(problem.model->parameters(), 0.01);
  each_step(truth, steps, [&] {
    if (is_faulty()) {
      const torch::NoGradGuard no_grad;
      problem.model->hidden(torch::full({4, 8}, NAN));
    }
    return truth.train(optimizer, [&] { return problem.loss(); });
  });
}

LOOP(nan_in_functional_gradient) {
  Tensor point = torch::ones({8}, torch::requires_grad());
  each_step(truth, steps, [&] {
    const Tensor distance = torch::sqrt((point - point.detach()).square() + plant(1.0, 0));
    const Tensor gradient = torch::autograd::grad({distance.sum()}, {point})[0];
    const torch::NoGradGuard no_grad;
    point.sub_(gradient, 0.1);
    return distance.sum().item<double>();
  });
}

}  // namespace
}  // namespace loops
