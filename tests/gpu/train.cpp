// An MLP on an accelerator, whose layer "2" has nearly all the work. WITH_LOOPTAP adds looptap's
// lines. It prints what it measured, as JSON.
#include <ATen/DeviceAccelerator.h>
#include <dlfcn.h>
#include <sys/resource.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/rnn.h>
#include <torch/optim/adagrad.h>
#include <torch/optim/sgd.h>
#include <torch/utils.h>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <map>
#include <thread>

#include "stand_in.hpp"

#ifdef WITH_LOOPTAP
#include <looptap/torch.hpp>
#endif

namespace {

namespace nn = torch::nn;
using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

class Job {
 public:
  /// Each argument after the device is NAME=NUMBER.
  Job(const char* device, const std::vector<std::string>& arguments) : device_(device) {
    for (const std::string& argument : arguments) {
      const auto equals = argument.find('=');
      options_.at(argument.substr(0, equals)) = std::stod(argument.substr(equals + 1));
    }
    const std::int64_t width = option("width");
    torch::set_num_threads(1);
    if (option("seed") != 0) torch::manual_seed(option("seed"));
    model_ = nn::Sequential(nn::Linear(8, width), nn::ReLU(), nn::Linear(width, width), nn::ReLU(),
                            nn::Linear(width, 1));
    for (std::int64_t i = 0; i < option("ballast"); ++i)
      model_->register_buffer("ballast" + std::to_string(i), torch::zeros({2 << 20}, device_));
    inputs_ = torch::randn({option("batch"), 8});
    stand_in::set_speed({.op_us = options_.at("op_us"), .gflops = options_.at("gflops")});
  }

  void run() {
#ifdef WITH_LOOPTAP
    if (option("trainer") != 0) return use_trainer();
#endif
    model_->to(device_);
    torch::optim::SGD optimizer(model_->parameters(), 0.001);
#ifdef WITH_LOOPTAP
    looptap::watch(run_, *model_);
    looptap::watch(run_, optimizer);
    const nn::GRU recurrent(nn::GRUOptions(2, 2).num_layers(2).dropout(options_.at("dropout")));
    recurrent.ptr()->to(device_);
    if (option("dropout") != 0) looptap::watch(run_, *recurrent.ptr(), "recurrent");
    first_ = run_.position().batch;
#endif
    for (std::int64_t step = first_; step < option("steps"); ++step) {
      if (step == first_ + option("warmup")) begin_measuring();
      const stand_in::Counters before = stand_in::counters();
      train(optimizer, step);
      const stand_in::Counters after = stand_in::counters();
      if (step >= first_ + option("warmup"))
        ++kinds_[{after.ops - before.ops, after.syncs - before.syncs}];
    }
    print();
  }

 private:
  std::int64_t option(const char* name) const { return std::llround(options_.at(name)); }

  void train(torch::optim::Optimizer& optimizer, std::int64_t step) {
    if (option("data_ms") > 0) std::this_thread::sleep_for(Milliseconds(option("data_ms")));
    const torch::Tensor x = inputs_.to(device_, /*non_blocking=*/true);
    const torch::Tensor y = inputs_.sum(1, true).to(device_, /*non_blocking=*/true);
#ifdef WITH_LOOPTAP
    const auto marked = run_.step();
#endif
    stand_in::set_capturing(step == option("capture"));
    if (option("zero_grad") != 0) optimizer.zero_grad();
    const torch::Tensor output = model_->forward(step == option("nan_input") ? x / 0 * 0 : x);
    if (step == option("nan_backward"))
      output.register_hook([](const torch::Tensor& gradient) { return gradient * NAN; });
    const torch::Tensor loss = torch::mse_loss(output, y);
#ifdef WITH_LOOPTAP
    option("plain_backward") != 0 ? loss.backward() : looptap::backward(run_, loss);
    if (option("collective") > 0) {
      // A product stands in for the time that a rank waits for the others.
      LOOPTAP_SPAN(run_, "allreduce", "collective");
      const torch::Tensor square =
          torch::empty({option("collective"), option("collective")}, device_);
      square.mm(square);
    }
#else
    loss.backward();
#endif
    if (step == option("nan_update")) model_->parameters().back().mutable_grad().fill_(NAN);
    optimizer.step();
    if (option("leak") > 0) kept_.push_back(torch::empty({option("leak"), 256}, device_));  // leaks
    stand_in::set_capturing(false);
    if (step == option("capture")) stand_in::replay();
    if (option("wait") == 1) losses_.push_back(loss.item<double>());  // waits by item
    if (option("wait") == 2) loss.cpu();                              // waits by cpu
    if (option("wait") == 3) synchronize();
    if (option("wait") != 4) return;
    // Looked up, since neither CUDA's headers nor its runtime need be there.
    const auto wait =
        reinterpret_cast<int (*)(void*)>(dlsym(RTLD_DEFAULT, "cudaStreamSynchronize"));
    wait(nullptr);  // waits by stream
  }

#ifdef WITH_LOOPTAP
  void use_trainer() {
    torch::optim::Adagrad optimizer(model_->parameters(), 0.001);
    const auto criterion = [](const torch::Tensor& output, const torch::Tensor& target) {
      return torch::mse_loss(output, target);
    };
    looptap::Trainer trainer(run_, model_, optimizer, criterion, {.device = device_.str()});
    const torch::Tensor x = inputs_.repeat({option("steps"), 1}).to(device_);
    const torch::Tensor y = x.sum(1, true);
    const std::int64_t size = option("batch");
    const auto fetch = [&](std::int64_t /*epoch*/, std::int64_t index) {
      return std::optional(
          looptap::Batch{x.narrow(0, index * size, size), y.narrow(0, index * size, size)});
    };
    begin_measuring();
    trainer.fit({.count = option("steps"), .fetch = fetch}, {.epochs = 1});
    print();
  }

  looptap::Run run_ = looptap::Run::from_env();
#endif

  void synchronize() const {
    if (!device_.is_cpu())
      at::accelerator::synchronizeDevice(device_.index());  // waits by synchronize
  }

  void begin_measuring() {
    before_ = stand_in::counters();
    start_ = Clock::now();
  }

  void print() const {
    const stand_in::Counters after = stand_in::counters();
    if (option("wait") == 0) synchronize();
    const Milliseconds wall = Clock::now() - start_;
    const auto steps = static_cast<double>(option("steps") - first_ - option("warmup"));
    const auto each = [&](std::int64_t stand_in::Counters::* count) {
      return static_cast<double>(after.*count - before_.*count) / steps;
    };
    std::printf(R"({"first": %ld, "ms": %g, "busy_ms": %g, "ops": %g, "syncs": %g, "events": %g, )",
                first_, wall.count() / steps, (after.busy_ms - before_.busy_ms) / steps,
                each(&stand_in::Counters::ops), each(&stand_in::Counters::syncs),
                each(&stand_in::Counters::events));
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    std::printf(R"("peak_kib": %ld, "driver_had_started": %d, "seed": "%lu", "kinds": [)",
                usage.ru_maxrss, static_cast<int>(had_driver_started_),
                at::globalContext().defaultGenerator(device_).current_seed());
    for (const char* comma = ""; const auto& [kind, count] : kinds_)
      std::printf("%s[%ld, %ld, %ld]", std::exchange(comma, ", "), kind.first, kind.second, count);
    std::printf(R"(], "events_made": %ld, "capture_violations": %ld, "losses": [)",
                after.events_made, after.capture_violations);
    for (const double& loss : losses_)
      std::printf("%s\"%.17g\"", &loss == losses_.data() ? "" : ", ", loss);
    std::puts("]}");
  }

  bool had_driver_started_ = stand_in::has_driver_started();
  torch::Device device_;
  std::map<std::string, double> options_{
      {"steps", 40},
      {"warmup", 0},  // steps that are not measured
      {"width", 96},
      {"batch", 64},
      {"data_ms", 0},        // how long each batch takes to load
      {"wait", 1},           // how a step waits: not at all, item, cpu, synchronize or stream
      {"nan_input", -1},     // the step whose batch is NaN
      {"nan_backward", -1},  // the step in whose backward pass a gradient turns NaN
      {"nan_update", -1},    // the step in which one does after that pass, as by bad clipping
      {"capture", -1},       // the step that is captured as a graph
      {"leak", 0},           // how many KiB each step keeps
      {"zero_grad", 1},      // 0 forgets it
      {"seed", 17},          // 0 sets none
      {"ballast", 0},        // how many buffers of 8 MiB the model has
      {"dropout", 0},        // of a recurrent model that is only watched
      {"collective", 0},
      {"plain_backward", 0},  // 1 calls loss.backward(), even with looptap linked
      {"trainer", 0},
      {"op_us", stand_in::Speed().op_us},
      {"gflops", stand_in::Speed().gflops}};
  nn::Sequential model_;
  torch::Tensor inputs_;
  std::vector<torch::Tensor> kept_;
  std::vector<double> losses_;
  /// How many steps have had each number of kernels and of waits.
  std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t> kinds_;
  std::int64_t first_ = 0;
  stand_in::Counters before_;
  Clock::time_point start_;
};

}  // namespace

int device_train_main(int argc, char** argv) try {
  if (argc < 2) throw std::runtime_error("usage: device_train DEVICE [NAME=NUMBER...]");
  Job(argv[1], {argv + 2, argv + argc}).run();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
