// Ten times the work should take no more than ten times as long.
#include <malloc.h>

#include <thread>

#include "mlp.hpp"

namespace bench {
namespace {

looptap::Config leave_on_config() {
  return config(R"(
profiler:
  prof_schedule: always
  prof_trace_handlers: [json: {when_full: block, queue_size: 4MiB}, summary: {when_full: block, queue_size: 4MiB}, flight_recorder: {when_full: block, queue_size: 4MiB}]
debugging: {forward_hooks: [nan]})");
}

void take_steps(looptap::Run& run, int steps, int spans = 1) {
  for (int i = 0; i < steps; ++i) {
    const auto step = run.step();
    for (int span = 0; span < spans; ++span) run.span("span").end();
    run.log("loss", i);
  }
}

void compare_tenfold(const char* title, int size,
                     const std::function<void(looptap::Run&, int)>& work) {
  if (!is_chosen(title)) return;
  const auto at = [&](int amount) {
    return [&work, amount] {
      const looptap::Config settings = leave_on_config();
      std::filesystem::path folder;
      const double time = time_of(
          [&] {
            looptap::Run run(settings);
            folder = run.folder();
            work(run, amount);
          },
          CLOCK_PROCESS_CPUTIME_ID);
      std::filesystem::remove_all(folder);
      return time;
    };
  };
  compare({title, 15}, {{"a whole run, in process CPU time", 0, at(size)},
                        {"ten times as many", 11, at(10 * size)}});
}

void train_modules(looptap::Run& run, int modules) {
  nn::Sequential model;
  for (int i = 0; i < modules; ++i) model->push_back(nn::Linear(4, 4));
  looptap::watch(run, *model);
  for (int i = 0; i < 20; ++i) {
    const auto step = run.step();
    looptap::backward(run, model->forward(torch::ones({1, 4})).sum());
  }
}

void use_threads(looptap::Run& run, int count) {
  const auto step = run.step();
  std::vector<std::jthread> threads(count);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 1000; ++i) run.span("span").end();
    });
  }
}

void print_memory() {
  looptap::Run run(leave_on_config());
  const auto megabytes_after = [&](int steps) {
    take_steps(run, steps);
    std::this_thread::sleep_for(std::chrono::seconds(1));  // for the queues to empty
    const auto heap = mallinfo2();
    return static_cast<double>(heap.uordblks + heap.hblkhd) / 1e6;
  };
  const double early = megabytes_after(50'000);
  std::printf("\nHeap in use: %.1f MB after 50,000 steps, %.1f MB after 500,000\n", early,
              megabytes_after(450'000));
}

}  // namespace

void compare_sizes(Mlp& /*mlp*/) {
  compare_tenfold("10,000 steps", 10'000,
                  [](looptap::Run& run, int steps) { take_steps(run, steps); });
  compare_tenfold("200 modules", 200, train_modules);
  compare_tenfold("100 threads", 100, use_threads);
  compare_tenfold("100,000 spans in one window", 1000,
                  [](looptap::Run& run, int spans) { take_steps(run, 100, spans); });
  if (is_chosen("heap")) print_memory();
}

}  // namespace bench
