// Trains a small CNN on Fashion-MNIST with looptap::Trainer.
//
//   fashion_mnist CONFIG [KEY=VALUE...]
//
// The config's `variables` set the training up; configs/demo.yaml lists them.
#include <torch/nn.h>
#include <torch/optim/adam.h>
#include <torch/utils.h>

#include <cstdio>
#include <looptap/torch.hpp>

#include "idx.hpp"

namespace {

namespace nn = torch::nn;

torch::Tensor load(const std::filesystem::path& file, torch::Dtype type) {
  IdxArray array = read_idx(file);
  return torch::from_blob(array.bytes.data(), array.shape, torch::kUInt8).to(type);
}

looptap::Batch load_split(const std::filesystem::path& folder, const std::string& split) {
  return {
      load(folder / (split + "-images-idx3-ubyte"), torch::kFloat).div(127.5).sub(1).unsqueeze(1),
      load(folder / (split + "-labels-idx1-ubyte"), torch::kLong)};
}

nn::Sequential make_model() {
  return nn::Sequential(nn::Conv2d(nn::Conv2dOptions(1, 16, 3).padding(1)), nn::ReLU(),
                        nn::MaxPool2d(2), nn::Conv2d(nn::Conv2dOptions(16, 32, 3).padding(1)),
                        nn::ReLU(), nn::MaxPool2d(2), nn::Flatten(), nn::Linear(32 * 7 * 7, 10));
}

torch::Tensor cross_entropy(const torch::Tensor& logits, const torch::Tensor& labels) {
  return nn::functional::cross_entropy(logits, labels);
}

torch::Tensor accuracy(const torch::Tensor& logits, const torch::Tensor& labels) {
  return logits.argmax(1).eq(labels).to(torch::kFloat).mean();
}

void train(const looptap::Config& config) {
  const std::string folder = config.variable("data_dir", SHIPPED_DATA);
  const looptap::Batch train_set = load_split(folder, "train");
  const looptap::Batch test_set = load_split(folder, "t10k");

  looptap::Run run(config);  // first, since it applies the config's seed
  nn::Sequential model = make_model();
  torch::optim::Adam optimizer(model->parameters(), config.variable("lr", 3e-3));

  run.on("metric",
         [&run](const looptap::Event& event) {
           if (event.args().text("name") != "eval/accuracy") return;
           std::printf("after %ld steps: held-out accuracy %.1f%%\n", run.position().batch,
                       100 * event.args().number("value").value_or(0));
           std::fflush(stdout);
         },
         {.name = "print_accuracy"});

  looptap::Trainer trainer(run, model, optimizer, cross_entropy,
                           {.device = config.variable("device", "auto"),
                            .grad_accum = config.variable("grad_accum", 1),
                            .metrics = {{"accuracy", accuracy}}});
  trainer.fit(looptap::tensor_batches(train_set.input, train_set.target,
                                      config.variable("batch_size", 64), run.seed()),
              {.epochs = config.variable("epochs", 3),
               .steps = config.variable("stop_at_step", std::numeric_limits<std::int64_t>::max()),
               .eval = looptap::tensor_batches(test_set.input, test_set.target, 250)});
  run.close();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) {
    std::fputs("usage: fashion_mnist CONFIG [KEY=VALUE...]\n", stderr);
    return 2;
  }
  try {
    train(looptap::Config::load(argv[1], {.set = {argv + 2, argv + argc}}));
  } catch (const looptap::ConfigError& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "fashion_mnist: %s\n", error.what());
    return 1;
  }
  return 0;
}
