// A port of original.py with one slip in it, of the kind that only moves the loss a little.
//
//   python examples/port/original.py out && port out && looptap diff out/cpp out/python
//
// `port out mended` dumps it without the slip. `port out train` trains it, for `looptap run`.
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>
#include <torch/optim/sgd.h>

#include <cstdio>
#include <looptap/torch.hpp>
#include <set>

namespace {

namespace nn = torch::nn;

struct Block : nn::Module {
  nn::LayerNorm norm;
  nn::Linear up;
  nn::GELU activation;
  nn::Linear down;

  Block(std::int64_t width, bool mended)
      : norm(register_module("norm", nn::LayerNorm(nn::LayerNormOptions({width})))),
        up(register_module("up", nn::Linear(width, 4 * width))),
        activation(register_module(
            "activation", nn::GELU(nn::GELUOptions().approximate(mended ? "tanh" : "none")))),
        down(register_module("down", nn::Linear(4 * width, width))) {}

  torch::Tensor forward(const torch::Tensor& x) {
    LOOPTAP_FORWARD(x);
    return x + down(activation(up(norm(x))));
  }
};

void train(nn::Sequential& model, const torch::Tensor& x, const torch::Tensor& y) {
  looptap::Run run = looptap::Run::from_env();
  looptap::watch(run, *model);
  torch::optim::SGD optimizer(model->parameters(), 0.01);
  for (int step = 0; step < 40; ++step) {
    optimizer.zero_grad();
    torch::mse_loss(model->forward(x), y).backward();
    optimizer.step();
  }
}

void run_port(const std::filesystem::path& folder, const std::set<std::string>& words) {
  const bool mended = words.contains("mended");
  nn::Sequential model(nn::Linear(8, 16), Block(16, mended), Block(16, mended), nn::Linear(16, 1));
  looptap::load_state_dict(*model, folder / "weights.pt");
  const auto batch = looptap::read_checkpoint(folder / "batch.pt").toGenericDict();
  const torch::Tensor x = batch.at("x").toTensor();
  const torch::Tensor y = batch.at("y").toTensor();
  if (words.contains("train")) return train(model, x, y);

  looptap::DumpContext dump(folder / "cpp", *model, {.overwrite = true});
  {
    const auto step = dump.scope();
    torch::mse_loss(model->forward(x), y).backward();
  }
  dump.flush();
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc < 2) throw std::runtime_error("usage: port FOLDER [mended] [train]");
    run_port(argv[1], {argv + 2, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  return 0;
}
