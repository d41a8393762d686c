// Loops that watch only their model, and make, move and destroy their optimizers as they like.
#include <csignal>
#include <thread>

#include "scenario.hpp"

namespace scenario {
namespace {

namespace optim = torch::optim;

class Stages {
 public:
  explicit Stages(looptap::Run& run) : run_(run) { looptap::watch(run, *model_); }

  void unwatched() {
    optim::Adam optimizer(model_->parameters(), 0.01);
    optim::StepLR scheduler(optimizer, 7, 0.5);
    train_until(30, optimizer, [&] { scheduler.step(); });
  }
  /// Each stage has a new optimizer of the same class. A resumed run may skip the first.
  void two_stages(bool skips) {
    if (!skips || run_.position().batch < 10) {
      optim::Adam first(model_->parameters(), 0.01);
      optim::StepLR scheduler(first, 3, 0.5);
      looptap::watch(run_, first);
      looptap::watch(run_, scheduler);
      train_until(10, first, [&] { scheduler.step(); });
    }
    optim::Adam second(model_->parameters(), 0.003);
    train_until(30, second);
  }
  /// The vector moves them before the first step, and again later.
  void moved() {
    std::vector<optim::Adam> optimizers;
    looptap::watch(run_, optimizers.emplace_back(model_[0]->parameters()), "first");
    looptap::watch(run_, optimizers.emplace_back(model_[2]->parameters()), "second");
    const auto step_second = [&] { optimizers[1].step(); };
    train_until(11, optimizers[0], step_second);
    optimizers.reserve(1 << 20);
    train_until(30, optimizers[0], step_second);
  }
  void counts_from_0(bool saves_by_itself) {
    optim::Adam optimizer(model_->parameters(), 0.01);
    for (int i = 0; i < 30; ++i) {
      step(optimizer, i, [] {});
      if (saves_by_itself && i == 2) looptap::save_checkpoint(run_, "own.pt");
    }
  }
  void unwatched_model() {
    const nn::Linear other(1, 1);
    optim::Adam optimizer(model_->parameters(), 0.01);
    optim::Adam of_other(other->parameters(), 0.01);
    train_until(30, optimizer, [&] { of_other.step(); });
  }
  void print() const { print_exactly(model_->parameters()); }

 private:
  void train_until(
      std::int64_t end, optim::Optimizer& optimizer, const std::function<void()>& then = [] {}) {
    for (auto i = run_.position().batch; i < end; ++i) step(optimizer, i, then);
  }
  void step(optim::Optimizer& optimizer, std::int64_t index, const std::function<void()>& then) {
    const at::Tensor x = torch::randn({8, 4});
    const auto scope = run_.step();
    if (run_.config().variable("kill_in", -1) == index) std::raise(SIGKILL);
    model_->zero_grad();
    (model_->forward(x) - 1).square().mean().backward();
    optimizer.step();
    then();
  }

  looptap::Run& run_;
  nn::Sequential model_{nn::Linear(4, 4), nn::Tanh(), nn::Linear(4, 1)};
};

}  // namespace

void stages(looptap::Run& run) {
  torch::manual_seed(3);
  Stages loop(run);
  const std::map<std::string, std::function<void()>> ways{
      {"unwatched", [&] { loop.unwatched(); }},
      {"on_a_thread", [&] { std::thread([&] { loop.unwatched(); }).join(); }},
      {"two_stages", [&] { loop.two_stages(false); }},
      {"skipped_stage", [&] { loop.two_stages(true); }},
      {"moved", [&] { loop.moved(); }},
      {"counts_from_0", [&] { loop.counts_from_0(false); }},
      {"saves_by_itself", [&] { loop.counts_from_0(true); }},
      {"unwatched_model", [&] { loop.unwatched_model(); }}};
  ways.at(run.config().variable<std::string>("way"))();
  loop.print();
}

/// 64 MiB of weights, and twice that of Adam's state.
void large_state(looptap::Run& run) {
  nn::Sequential model;
  for (int i = 0; i < 16; ++i) model->push_back(nn::Linear(1024, 1024));
  optim::Adam optimizer(model->parameters(), 1e-5);
  looptap::watch(run, *model);
  while (run.position().batch < run.config().variable<std::int64_t>("steps")) {
    const auto step = run.step();
    optimizer.zero_grad();
    model->forward(torch::ones({2, 1024})).square().mean().backward();
    optimizer.step();
  }
}

}  // namespace scenario
