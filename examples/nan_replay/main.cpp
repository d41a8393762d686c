// A model that makes a NaN only for a rare batch and a rare draw of dropout, and how to see it
// again.
//
//   nan_replay examples/nan_replay/config.yaml                        fails, and names a file
//   nan_replay examples/nan_replay/config.yaml runs/nan/replay_N.pt   runs that step alone
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include <cstdio>
#include <looptap/torch.hpp>

namespace {

namespace nn = torch::nn;

struct ShiftedLog : nn::Module {
  torch::Tensor forward(const torch::Tensor& x) {
    LOOPTAP_FORWARD(x);
    return (x + 4).log();  // the bug: x is rarely below -4, but can be
  }
};

void train_or_replay(const char* config, const char* replay_file) {
  // For a replay, the hooks stay on but nothing is written over the failed run's files.
  looptap::Run run(config,
                   {.set = replay_file != nullptr ? std::vector<std::string>{"output_dir=null"}
                                                  : std::vector<std::string>()});
  nn::Sequential model(nn::Linear(8, 16), nn::Dropout(0.4), ShiftedLog(), nn::Linear(16, 1));
  torch::optim::SGD optimizer(model->parameters(), 1e-3);
  looptap::watch(run, *model);
  looptap::watch(run, optimizer);

  const auto train_on = [&](const torch::Tensor& x, const torch::Tensor& y) {
    const auto step = run.step();
    looptap::tap("target", y);  // a tap outside the model is saved with its inputs
    optimizer.zero_grad();
    looptap::backward(run, torch::mse_loss(model->forward(x), y));
    optimizer.step();
  };

  if (replay_file != nullptr) {
    const auto saved = looptap::restore_checkpoint(run, replay_file).toGenericDict();
    const auto inputs = saved.at("inputs").toGenericDict();
    train_on(inputs.at("0").toTensor(), inputs.at("target").toTensor());
    return;
  }
  for (int i = 0; i < 100'000; ++i) {
    const torch::Tensor x = torch::randn({8, 8});
    train_on(x, x.sum(1, true));
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc < 2) throw std::runtime_error("usage: nan_replay CONFIG [REPLAY_FILE]");
    train_or_replay(argv[1], argc > 2 ? argv[2] : nullptr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  return 0;
}
