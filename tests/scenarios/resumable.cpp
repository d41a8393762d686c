// A loop with everything that makes resuming hard: dropout, BatchNorm, Adam, a decaying learning
// rate, data from the global generator, and state of its own.
#include <csignal>
#include <sstream>
#include <thread>

#include "scenario.hpp"

namespace scenario {
namespace {

std::vector<double> listed_numbers(const std::string& text) {
  std::vector<double> numbers;
  std::istringstream words(text);
  for (std::string word; words >> word;) numbers.push_back(std::stod(word));
  return numbers;
}

void do_what_is_asked(looptap::Run& run, std::int64_t step) {
  const auto is_asked = [&](const char* what) { return run.config().variable(what, -1) == step; };
  if (is_asked("request_at")) looptap::request_checkpoint(run);
  if (is_asked("best_at")) looptap::request_checkpoint(run, true);
  if (is_asked("save_at")) looptap::save_checkpoint(run, "mine.pt");
  if (is_asked("histogram_at"))
    looptap::log_histogram(run, "mine", torch::tensor({-1.0, 0.0, 2.0, 1e30, std::nan("")}));
  if (is_asked("throw_at")) throw std::runtime_error("the step threw");
  if (is_asked("sigterm_at")) std::raise(SIGTERM);
  if (is_asked("kill_at")) std::raise(SIGKILL);
  if (run.config().has_variable("until_file")) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    if (std::filesystem::exists(run.config().variable<std::string>("until_file")))
      run.request_stop("asked");
  }
  if (is_asked("wait_at")) {
    std::puts("waiting");
    std::fflush(stdout);
    std::getchar();
  }
}

}  // namespace

void resumable(looptap::Run& run) {
  const looptap::Config& config = run.config();
  if (!config.variable("keep_seed", false)) torch::manual_seed(5 + run.ranks().rank);
  const std::int64_t width = config.variable("width", 3);
  nn::Sequential model(nn::Conv2d(1, 2, 3), nn::BatchNorm2d(2), nn::ReLU(), nn::Dropout(0.3),
                       nn::Flatten(), nn::Linear(8, width), nn::Linear(width, 1));
  torch::optim::Adam optimizer(model->parameters(), 0.01);
  double smoothed = 0;
  looptap::watch(run, *model);
  if (config.variable("watch_optimizer", true)) looptap::watch(run, optimizer);
  looptap::watch_state(run, "smoothed", smoothed);
  if (config.has_variable("restore"))
    looptap::restore_checkpoint(run, config.variable<std::string>("restore"));
  const std::vector<double> scores = listed_numbers(config.variable("scores", ""));

  const bool asks = config.variable("asks_should_stop", true);
  for (auto i = run.position().batch;
       i < config.variable("steps", 20) && !(asks && run.should_stop()); ++i) {
    const at::Tensor x = torch::randn({6, 1, 4, 4});
    auto step = run.step();
    optimizer.zero_grad();
    const at::Tensor loss = torch::mse_loss(model->forward(x), x.mean({1, 2, 3}).unsqueeze(1));
    looptap::backward(run, loss);
    optimizer.step();
    optimizer.param_groups()[0].options().set_lr(optimizer.param_groups()[0].options().get_lr() *
                                                 0.97);
    smoothed = (0.9 * smoothed) + loss.item<double>();
    run.log("loss", loss.item<double>());
    do_what_is_asked(run, i);
    step.end();
    if (i < std::ssize(scores)) run.log("score", scores[i]);
  }
  model->eval();
  std::printf("step %ld smoothed %a\n", run.position().batch, smoothed);
  print_exactly(std::vector{model->forward(torch::linspace(-1, 1, 32).view({2, 1, 4, 4}))});
  print_exactly(model->parameters());
}

/// Reads in.pt, and saves what it read as the extra state of out.pt.
void echo_file(looptap::Run& run) {
  c10::IValue read = looptap::read_checkpoint("in.pt");
  looptap::watch_state(run, "read", [&] { return read; }, [](const c10::IValue&) {});
  looptap::save_checkpoint(run, "out.pt");
}

}  // namespace scenario
