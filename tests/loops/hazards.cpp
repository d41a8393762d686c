// What a sampler's signal could hang or disturb. None of these is a shape of loop.
#include <dlfcn.h>
#include <poll.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "loops/truth.hpp"

namespace loops {
namespace {

void train_beside(Truth& truth, int steps, void (*work)()) {
  nn::Linear model(2, 1);
  optim::SGD optimizer(model->parameters(), 0.01);
  std::thread([] {}).join();  // so that malloc takes its locks
  truth.repeat(steps, [&](int) {
    work();
    return Truth::Losses{
        {"loss", truth.train(optimizer, [&] { return model(torch::ones({2})).abs().sum(); })}};
  });
}

LOOP(hazard_throws) {
  train_beside(truth, steps, [] {
    for (int i = 0; i < 1000; ++i) {
      try {
        throw std::runtime_error("again");
      } catch (const std::exception&) {
        continue;
      }
    }
  });
}

LOOP(hazard_allocates) {
  train_beside(truth, steps, [] {
    for (int i = 0; i < 100; ++i) const std::vector<std::string> all(50, std::string(5000, 'x'));
  });
}

LOOP(hazard_loads_libraries) {
  train_beside(truth, steps, [] {
    for (const char* name : {"libresolv.so.2", "libanl.so.1", "libnss_files.so.2"}) {
      for (int i = 0; i < 10; ++i) dlclose(dlopen(name, RTLD_NOW));
    }
  });
}

LOOP(hazard_waits) {
  train_beside(truth, steps, [] {
    simulate(2);
    if (usleep(500) != 0 || poll(nullptr, 0, 1) != 0)
      throw std::runtime_error("a wait was cut short");
  });
}

LOOP(hazard_owns_the_signal) {
  std::signal(SIGURG, [](int) { _exit(7); });
  train_beside(truth, steps, [] { simulate(2); });
}

/// It trains only after longer than looptap waits before it says so.
LOOP(hazard_starts_late) {
  std::this_thread::sleep_for(std::chrono::seconds(33));
  std::fputs("training begins\n", stderr);
  train_beside(truth, steps, [] {});
}

}  // namespace
}  // namespace loops
