// A port of original.py with one slip in it, of the kind that only moves the loss a little.
//
//   python examples/port/original.py out && port out && looptap diff out/cpp out/python
//
// `port out mended` dumps it without the slip.
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>

#include <cstdio>
#include <looptap/torch.hpp>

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

void dump_one_step(const std::filesystem::path& folder, bool mended) {
  nn::Sequential model(nn::Linear(8, 16), Block(16, mended), Block(16, mended), nn::Linear(16, 1));
  looptap::load_state_dict(*model, folder / "weights.pt");
  const auto batch = looptap::read_checkpoint(folder / "batch.pt").toGenericDict();

  looptap::DumpContext dump(folder / "cpp", *model, {.overwrite = true});
  {
    const auto step = dump.scope();
    torch::mse_loss(model->forward(batch.at("x").toTensor()), batch.at("y").toTensor()).backward();
  }
  dump.flush();
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc < 2) throw std::runtime_error("usage: port FOLDER [mended]");
    dump_one_step(argv[1], argc > 2);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  return 0;
}
