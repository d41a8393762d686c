// tunable NAME SECONDS: trains as LibTorch does by default, and prints the mean seconds of a step
// after the first tenth. It knows nothing of looptap.
#include <torch/torch.h>

#include <chrono>
#include <cstdio>

namespace {

namespace nn = torch::nn;
namespace optim = torch::optim;
using torch::Tensor;
using Step = std::function<void()>;

template <class Optimizer, class Options>
Step classify(nn::Sequential model, const Tensor& inputs, std::int64_t batch,
              const Options& options) {
  const Tensor labels = torch::randint(10, {inputs.size(0)}, torch::kLong);
  return [=, optimizer = std::make_shared<Optimizer>(model->parameters(), options)]() mutable {
    const Tensor chosen = torch::randint(inputs.size(0), {batch}, torch::kLong);
    optimizer->zero_grad();
    torch::cross_entropy_loss(model->forward(inputs.index_select(0, chosen)),
                              labels.index_select(0, chosen))
        .backward();
    optimizer->step();
  };
}

/// The demo's model, batch and optimizer.
Step demo_cnn() {
  const auto conv = [](int in, int out) {
    return nn::Conv2d(nn::Conv2dOptions(in, out, 3).padding(1));
  };
  return classify<optim::Adam>(
      nn::Sequential(conv(1, 16), nn::ReLU(), nn::MaxPool2d(2), conv(16, 32), nn::ReLU(),
                     nn::MaxPool2d(2), nn::Flatten(), nn::Linear(32 * 7 * 7, 10)),
      torch::randn({4096, 1, 28, 28}), 64, optim::AdamOptions(3e-3));
}

Step mlp() {
  return classify<optim::Adam>(nn::Sequential(nn::Linear(64, 256), nn::Tanh(), nn::Linear(256, 256),
                                              nn::Tanh(), nn::Linear(256, 10)),
                               torch::randn({65536, 64}), 64, optim::AdamOptions(1e-3));
}

Step transformer() {
  const auto options = nn::TransformerEncoderLayerOptions(256, 4).dim_feedforward(1024);
  const auto sequence_first = [](const Tensor& x) { return x.transpose(0, 1); };
  const auto pool = [](const Tensor& x) { return x.mean(0); };
  return classify<optim::AdamW>(
      nn::Sequential(nn::Functional(sequence_first), nn::TransformerEncoderLayer(options),
                     nn::Functional(pool), nn::Linear(256, 10)),
      torch::randn({1024, 64, 256}), 16, optim::AdamWOptions(1e-4));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) return 2;
  const std::string name = argv[1];
  const Step step = name == "demo_cnn" ? demo_cnn() : name == "mlp" ? mlp() : transformer();
  const auto mean_step = [&](double seconds) {
    const auto began = std::chrono::steady_clock::now();
    for (double steps = 1;; ++steps) {
      step();
      const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - began;
      if (spent.count() >= seconds) return spent.count() / steps;
    }
  };
  mean_step(std::stod(argv[2]) / 10);
  std::printf("%.9g\n", mean_step(std::stod(argv[2]) * 0.9));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
