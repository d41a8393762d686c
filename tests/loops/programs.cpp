// Programs that only run a model, use threads, or train several models. FIXED=1 takes the advice
// that looptap gives them.
#include <torch/csrc/jit/api/module.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/pooling.h>

#include <deque>
#include <future>
#include <thread>

#include "loops/regression.hpp"

namespace loops {
namespace {

bool takes_advice() { return std::getenv("FIXED") != nullptr; }

double fit_sum(Truth& truth, nn::Sequential& model, optim::Optimizer& optimizer, const Tensor& x) {
  return truth.train(optimizer, [&] { return torch::mse_loss(model->forward(x), x.sum(1, true)); });
}

// ---- Only running a model ----

/// `request` gives each call's input.
void serve(Truth& truth, int calls, const std::function<Tensor(int)>& request) {
  nn::Sequential model(nn::Linear(8, 512), nn::Tanh(), nn::Linear(512, 512), nn::Linear(512, 1));
  model->eval();
  for (int call = 0; call < calls; ++call) {
    const Tensor input = request(call);
    truth.in("inference", [&] { return model->forward(input); });
    truth.end_step({});
  }
}

LOOP(program_serve) {
  const torch::NoGradGuard no_grad;
  serve(truth, steps, [](int call) { return torch::rand({call % 50 == 49 ? 4096 : 64, 8}); });
}

LOOP(program_serve_nan) {
  const torch::NoGradGuard no_grad;
  serve(truth, steps, [](int call) {
    const Tensor x = torch::rand({16, 8});
    return call == 100 ? here((x - 1).log()) : x;
  });
}

LOOP(program_serve_with_graph) {
  const torch::AutoGradMode mode(!takes_advice());
  serve(truth, steps, [](int) { return torch::rand({1, 8}); });
}

LOOP(program_serve_leaking) {
  const torch::NoGradGuard no_grad;
  std::vector<Tensor> history;
  serve(truth, steps,
        [&](int) { return history.emplace_back(here(torch::rand({4096, 8}))).slice(0, 0, 8); });
}

LOOP(program_serve_when_asked) {
  const torch::NoGradGuard no_grad;
  serve(truth, steps, [](int call) {
    std::this_thread::sleep_for(std::chrono::milliseconds(call == 8 || call == 30 ? 600 : 2));
    return torch::rand({1, 8});
  });
}

LOOP(program_evaluate_then_train) {
  nn::Sequential model = mlp(8, 32, 1);
  model->eval();
  std::vector<Tensor> features;
  for (int call = 0; call < 400; ++call) {
    const torch::NoGradGuard no_grad;
    model->forward(features.emplace_back(torch::rand({4096, 8})));
  }
  model->train();
  optim::SGD optimizer(model->parameters(), 0.01);
  each_step(truth, steps, [&] { return fit_sum(truth, model, optimizer, torch::rand({16, 8})); });
}

LOOP(program_final_pass) {
  nn::Sequential model = mlp(8, 64, 1);
  optim::Adam optimizer(model->parameters(), 0.01);
  each_step(truth, steps, [&] { return fit_sum(truth, model, optimizer, torch::rand({64, 8})); });
  const torch::NoGradGuard no_grad;
  for (int pass = 0; pass < 10; ++pass) model->forward(torch::rand({100'000, 8}));
}

// ---- TorchScript ----

torch::jit::Module scripted_model() {
  torch::jit::Module body("Body");
  body.register_parameter("used", torch::randn({8, 1}).requires_grad_(), false);
  body.define("def forward(self, x):\n  return x.mm(self.used)\n");
  torch::jit::Module model("Scripted");
  model.register_module("body", body);
  model.register_parameter("unused", torch::randn({8, 1}).requires_grad_(), false);
  model.define("def forward(self, x):\n  return self.body.forward(x) * 2\n");
  return model;
}

LOOP(program_script) {
  torch::jit::Module model = scripted_model();
  std::vector<Tensor> parameters;
  for (const Tensor& each : model.parameters()) parameters.push_back(each);
  optim::Adam optimizer(parameters, 0.01);
  each_step(truth, steps, [&] {
    const Tensor x = torch::rand({64, 8});
    return truth.train(
        optimizer, [&] { return torch::mse_loss(model.forward({x}).toTensor(), x.sum(1, true)); });
  });
}

LOOP(program_serve_script) {
  torch::jit::Module model = scripted_model();
  const torch::NoGradGuard no_grad;
  model.eval();
  for (int call = 0; call < steps; ++call) {
    model.forward({torch::rand({64, 8})});
    truth.end_step({});
  }
}

// ---- Where the batches come from ----

[[gnu::noinline]] Tensor gather_by_rows(const Tensor& table) {
  const auto first = torch::randint(1000, {}).item<int>();
  if (takes_advice()) return table.index_select(0, (torch::arange(512) * 7 + first) % 1000);
  Tensor batch = torch::empty({512, 8});
  for (int row = 0; row < 512; ++row)
    batch[row] = table[((row * 7) + first) % 1000];  // copies rows
  return batch;
}

[[gnu::noinline]] Tensor read_from_disk() {
  std::this_thread::sleep_for(std::chrono::milliseconds(4));  // reads
  return torch::rand({64, 8});
}

/// With `threads`, so many batches are being made at any time.
void train_on(Truth& truth, int steps, std::size_t threads, const std::function<Tensor()>& make) {
  nn::Sequential model = mlp(8, 64, 1);
  optim::Adam optimizer(model->parameters(), 0.001);
  std::deque<std::future<Tensor>> ahead;
  while (ahead.size() < threads) ahead.push_back(std::async(std::launch::async, make));
  each_step(truth, steps, [&] {
    if (threads == 0) return fit_sum(truth, model, optimizer, make());
    const Tensor x = ahead.front().get();
    ahead.pop_front();
    ahead.push_back(std::async(std::launch::async, make));
    return fit_sum(truth, model, optimizer, x);
  });
}

LOOP(program_row_copies) {
  train_on(truth, steps, 0, [table = torch::rand({1000, 8})] { return gather_by_rows(table); });
}

LOOP(program_row_copies_ahead) {
  train_on(truth, steps, 1, [table = torch::rand({1000, 8})] {
    std::vector<Tensor> parts(16);
    for (Tensor& each : parts) each = gather_by_rows(table).slice(0, 0, 32);
    return torch::cat(parts);
  });
}

LOOP(program_slow_disk) { train_on(truth, steps, takes_advice() ? 4 : 0, read_from_disk); }

LOOP(program_reading_thread) { train_on(truth, steps, takes_advice() ? 4 : 1, read_from_disk); }

LOOP(program_actor_thread) {
  train_on(truth, steps, 1, [] {
    simulate(takes_advice() ? 2 : 8);
    return torch::rand({64, 8});
  });
}

// ---- Other advice ----

LOOP(program_one_pass_for_each_example) {
  nn::Sequential model = mlp(8, 16, 1);
  optim::SGD optimizer(model->parameters(), 0.01);
  each_step(truth, steps, [&] {
    const Tensor x = torch::rand({128, 8});
    return truth.train(optimizer, [&] {
      std::vector<Tensor> outputs;
      for (const Tensor& part : x.split(takes_advice() ? 128 : 1))
        outputs.push_back(model->forward(part));  // runs each
      return torch::mse_loss(torch::cat(outputs), x.sum(1, true));
    });
  });
}

LOOP(program_rollout_with_graph) {
  nn::Sequential model = mlp(8, 64, 1);
  optim::Adam optimizer(model->parameters(), 0.001);
  std::vector<Tensor> states;
  each_step(truth, steps, [&] {
    if (current_step % 4 == 0) {
      const torch::AutoGradMode mode(!takes_advice());
      std::vector<Tensor> values(4000);
      states.clear();
      for (Tensor& value : values) value = model->forward(states.emplace_back(torch::rand({1, 8})));
    }
    return fit_sum(truth, model, optimizer, torch::cat(states));
  });
}

LOOP(program_pooling) {
  nn::Sequential model(nn::Conv2d(1, 32, 3), nn::MaxPool2d(2), nn::Flatten(),
                       nn::Linear(32 * 169, 1));
  optim::SGD optimizer(model->parameters(), 1e-4);
  each_step(truth, steps, [&] {
    Tensor x = torch::rand({32, 1, 28, 28});
    if (takes_advice()) x = x.clone(torch::MemoryFormat::ChannelsLast);
    return truth.train(optimizer, [&] { return model->forward(x).square().mean(); });
  });
}

LOOP(program_embedding) {
  nn::Sequential model(nn::Embedding(nn::EmbeddingOptions(100'000, 32).sparse(takes_advice())),
                       nn::Linear(32, 1));
  optim::SGD optimizer(model->parameters(), 0.01);
  each_step(truth, steps, [&] {
    const Tensor ids = torch::randint(100'000, {64});
    return truth.train(optimizer, [&] { return model->forward(ids).square().mean(); });
  });
}

LOOP(program_many_threads) {
  const auto cores = static_cast<int>(std::thread::hardware_concurrency());
  torch::set_num_threads(takes_advice() ? 1 : 16 * cores);
  nn::Sequential model = mlp(8, 512, 1);
  optim::SGD optimizer(model->parameters(), 1e-4);
  each_step(truth, steps, [&] { return fit_sum(truth, model, optimizer, torch::rand({512, 8})); });
}

// ---- Several models ----

/// The second of four trials blows up, and is kept.
LOOP(program_search) {
  std::vector<nn::Sequential> results;
  for (const double rate : {0.01, 1e4, 0.02, 0.005}) {
    nn::Sequential model = results.emplace_back(nn::Linear(8, 32), nn::Linear(32, 1));
    optim::SGD optimizer(model->parameters(), rate);
    for (int step = 0; step < steps / 4; ++step)
      truth.end_step({{"loss", fit_sum(truth, model, optimizer, torch::randn({64, 8}))}});
  }
}

}  // namespace
}  // namespace loops
