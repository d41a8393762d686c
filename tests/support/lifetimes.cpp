// Programs whose models and whose own lives end in every way. It is built twice: as `lifetimes`,
// which knows nothing of looptap, and as `linked_lifetimes`. Usage: lifetimes CASE
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>
#include <torch/utils.h>

#include <cstdio>
#include <map>
#include <thread>

#ifdef WITH_LOOPTAP
#include <looptap/torch.hpp>
#endif

namespace lifetimes {

namespace nn = torch::nn;
using torch::optim::Adam;

#ifdef WITH_LOOPTAP
looptap::Run& the_run() {
  static auto run = looptap::Run::from_env();
  return run;
}
#endif

struct Net : nn::Module {
  at::Tensor forward(const at::Tensor& x) { return last(first(x).tanh()); }

  nn::Linear first = register_module("first", nn::Linear(4, 4));
  nn::Linear last = register_module("last", nn::Linear(4, 1));
};

void train(
    Net& net, Adam& optimizer, int steps, const std::function<void()>& in_last_step = [] {}) {
#ifdef WITH_LOOPTAP
  looptap::watch(the_run(), net);
#endif
  for (int i = 1; i <= steps; ++i) {
#ifdef WITH_LOOPTAP
    const auto step = the_run().step();
#endif
    optimizer.zero_grad();
    net.forward(torch::randn({2, 4})).square().sum().backward();
    if (i == steps) in_last_step();
    optimizer.step();
  }
}

/// Its output waits in the buffer, which only an orderly exit writes.
void train_and(const std::function<void()>& in_last_step) {
  Net net;
  Adam optimizer(net.parameters());
  std::puts("buffered");
  train(net, optimizer, 105, in_last_step);
}

void exit_beside_the_loop() {
  train_and([] { std::thread([] { std::exit(5); }).detach(); });
  Net net;
  Adam optimizer(net.parameters());
  train(net, optimizer, 1'000'000'000);
}

/// Holds a model as a local variable, at the same address each time.
struct LocalNet {
  Net net;
  Net* operator->() { return &net; }
  Net& operator*() { return net; }
};

template <class MakeNet>
void folds(const MakeNet& make_net) {
  std::vector<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> weights;
  for (int fold = 0; fold < 3; ++fold) {
    {
      auto net = make_net();
      const at::Tensor raw = torch::ones({3}).requires_grad_();
      Adam optimizer(net->parameters());
      optimizer.add_param_group(std::vector{raw});
      for (const at::Tensor& tensor : {net->first->weight, raw})
        weights.emplace_back(tensor.getIntrusivePtr());
      train(*net, optimizer, 2);
    }
    std::printf("%td alive\n",
                std::ranges::count_if(weights, [](const auto& each) { return !each.expired(); }));
  }
}

/// Each has moved before its first step, and the first moves again after it.
void moved_optimizers() {
  std::array<Net, 2> nets;
  std::vector<Adam> optimizers;
  for (Net& net : nets) {
    optimizers.push_back(Adam(net.parameters()));
    train(net, optimizers.back(), 2);
  }
  for (int i = 0; i < 4; ++i) train(nets.at(i % 2), optimizers.at(i % 2), 1);
}

/// It asks for its parameters before the shared_ptr owns it.
struct Agent : Net {
  Adam optimizer{parameters()};
};

void never_steps() {
  Net net;
  const Adam optimizer(net.parameters());
  for (int i = 0; i < 3000; ++i) net.forward(torch::ones({2, 4})).sum().backward();
}

}  // namespace lifetimes

int lifetimes_main(int argc, char** argv) {
  using namespace lifetimes;
  const std::map<std::string, void (*)()> cases{
      {"return", [] { train_and([] {}); }},
      {"exit", [] { train_and([] { std::exit(3); }); }},
      {"quick_exit", [] { train_and([] { std::quick_exit(4); }); }},
      {"exit_beside_the_loop", exit_beside_the_loop},
      {"exit_while_joined", [] { train_and([] { std::thread([] { std::exit(6); }).join(); }); }},
      {"loop_on_a_thread", [] { std::thread([] { train_and([] { std::exit(7); }); }).join(); }},
      {"caught", [] { train_and([] { throw std::runtime_error("the step threw"); }); }},
      {"uncaught", [] { train_and([] { throw 1; }); }},  // NOLINT(hicpp-exception-baseclass)
      {"shared_folds", [] { folds([] { return std::make_shared<Net>(); }); }},
      {"local_folds", [] { folds([] { return LocalNet(); }); }},
      {"moved_optimizers", moved_optimizers},
      {"agent",
       [] {
         const auto agent = std::make_shared<Agent>();
         lifetimes::train(*agent, agent->optimizer, 3);
       }},
      {"never_steps", never_steps}};
  try {
    torch::manual_seed(1);
    cases.at(argc > 1 ? argv[1] : "")();
  } catch (const std::exception& error) {
    std::puts(error.what());
    return 8;
  }
  return 0;
}
