// Loops that crash or hang in step 23 or FAULT_STEP. None of these is a shape of loop.
#include <pthread.h>
#include <torch/data/dataloader.h>
#include <torch/data/datasets/base.h>
#include <torch/data/samplers/sequential.h>
#include <torch/serialize.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <latch>
#include <thread>

#include "loops/regression.hpp"

namespace loops {
namespace {

int fatal_step() { return fault_step(23); }

/// Put it on the line that the test expects.
void plant(const std::source_location& at = std::source_location::current()) { say_planted(at); }

/// Runs `mishap` in the middle of the forward pass of the fatal step.
void train_until(Truth& truth, int steps, const std::function<void()>& mishap) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  Regression().train(truth, steps, [&](const Tensor& hidden) {
    if (current_step == fatal_step()) mishap();
    return hidden.tanh();
  });
}

// clang-format off
[[gnu::noinline]] void write_to_null() {
  int* volatile pointer = nullptr;
  plant(); *static_cast<volatile int*>(pointer) = 1;  // NOLINT(*NullDereference)
}
[[gnu::noinline]] int descend(int depth) {
  volatile int left[64] = {depth};  // NOLINT(*-c-arrays)
  return left[0] < 0 ? 0 : descend(left[0] + 1) + left[1];
}

LOOP(mishap_null_pointer) { train_until(truth, steps, [] { write_to_null(); }); }
LOOP(mishap_stack_overflow) { train_until(truth, steps, [] { descend(0); }); }
LOOP(mishap_abort) { train_until(truth, steps, [] { plant(); std::abort(); }); }
LOOP(mishap_kill) { train_until(truth, steps, [] { std::raise(SIGKILL); }); }
LOOP(mishap_term) { train_until(truth, steps, [] { plant(); std::raise(SIGTERM); pause(); }); }
LOOP(mishap_uncaught) {
  // On a thread of its own, where main() cannot catch it.
  std::thread([&] {
    train_until(truth, steps, [] { plant(); torch::ones({2, 3}).mm(torch::ones({2, 3})); });
  }).join();
}
LOOP(mishap_waits) { train_until(truth, steps, [] { plant(); std::getchar(); }); }
LOOP(mishap_spins) { train_until(truth, steps, [] { for (;;) simulate(10); }); }
LOOP(mishap_sleeps) {
  train_until(truth, steps, [] {
    plant(); if (usleep(4'000'000) != 0) throw std::runtime_error("the sleep was cut short");
  });
}

LOOP(mishap_deadlock) {
  static std::mutex weights;
  static std::mutex metrics;
  train_until(truth, steps, [] {
    std::latch both(2);
    std::thread logger([&] {
      pthread_setname_np(pthread_self(), "logger");
      const std::scoped_lock first(metrics);
      both.arrive_and_wait();
      std::fprintf(stderr, "other: mishaps.cpp:%d\n", __LINE__); const std::scoped_lock second(weights);
    });
    const std::scoped_lock first(weights);
    both.arrive_and_wait();
    plant(); const std::scoped_lock second(metrics);
    logger.join();
  });
}
// clang-format on

/// The loop may be some steps behind its loader, so the mishap waits for it.
struct Shards : torch::data::datasets::Dataset<Shards> {
  static inline std::atomic<int> steps_done{0};
  void (*mishap)() = nullptr;

  ExampleType get(std::size_t index) override {
    if (std::cmp_equal(index, fatal_step())) {
      while (steps_done < fatal_step()) std::this_thread::yield();
      mishap();
    }
    return {torch::ones({8}), torch::ones({1})};
  }
  std::optional<std::size_t> size() const override { return 100'000; }
};

void load_until(Truth& truth, int steps, void (*mishap)()) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  Shards shards;
  shards.mishap = mishap;
  const auto loader = torch::data::make_data_loader<torch::data::samplers::SequentialSampler>(
      shards, torch::data::DataLoaderOptions(1).workers(1));
  nn::Linear model(8, 1);
  optim::SGD optimizer(model->parameters(), 0.01);
  for (const auto& batch : *loader) {
    truth.repeat(1, [&](int) {
      return Truth::Losses{
          {"loss", truth.train(optimizer, [&] { return model(batch[0].data).sum(); })}};
    });
    if (++Shards::steps_done == steps) break;
  }
}

// clang-format off
LOOP(mishap_loader_crashes) { load_until(truth, steps, [] { write_to_null(); }); }
LOOP(mishap_loader_waits) {
  load_until(truth, steps, [] { std::promise<void> never; plant(); never.get_future().wait(); });
}
// clang-format on

void handle_as(int signal, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  sigaction(signal, &action, nullptr);
}

LOOP(mishap_own_handler) {
  handle_as(SIGSEGV, [](int) { _exit(42); });
  train_until(truth, steps, [] { write_to_null(); });
}

/// Its handler passes the signal on to the one that it has replaced, as crash reporters do.
LOOP(mishap_chained_handler) {
  static struct sigaction replaced{};
  struct sigaction action{};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int signal, siginfo_t* info, void* context) {
    static_cast<void>(!write(STDOUT_FILENO, "reported\n", 9));
    if (replaced.sa_handler != SIG_DFL) return replaced.sa_sigaction(signal, info, context);
    sigaction(signal, &replaced, nullptr);
  };
  sigaction(SIGSEGV, &action, &replaced);
  train_until(truth, steps, [] { write_to_null(); });
}

LOOP(mishap_handles_term) {
  handle_as(SIGTERM, [](int) { static_cast<void>(!write(STDOUT_FILENO, "handled\n", 8)); });
  train_until(truth, steps, [] { std::raise(SIGTERM); });
}

/// No step ends for three seconds, for a good reason.
void pause_training(Truth& truth, int steps, void (*work)(Regression&)) {
  Regression problem;
  optim::SGD optimizer(problem.model->parameters(), 0.01);
  for (int step = 0; step < steps; ++step) {
    const auto until = std::chrono::steady_clock::now() + std::chrono::seconds(3);
    while (step == fatal_step() && std::chrono::steady_clock::now() < until) work(problem);
    each_step(truth, 1, [&] { return truth.train(optimizer, [&] { return problem.loss(); }); });
  }
}

LOOP(mishap_only_evaluates) {
  pause_training(truth, steps, [](Regression& problem) {
    const torch::NoGradGuard no_gradients;
    problem.model->eval();
    problem.loss();
    problem.model->train();
  });
}

LOOP(mishap_only_saves) {
  pause_training(truth, steps, [](Regression&) {
    torch::save(torch::zeros({1 << 19}), "weights.pt");
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  });
}

}  // namespace
}  // namespace loops
