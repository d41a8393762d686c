// A language model of the program's own module classes, none of which has a LOOPTAP_FORWARD line.
#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/rnn.h>

#include "loops/truth.hpp"

namespace loops {
namespace {

constexpr int width = 64;

/// It has a parameter and no child.
struct RmsNormImpl : nn::Module {
  Tensor gain = register_parameter("gain", torch::ones({width}));
  [[gnu::noinline]] Tensor forward(const Tensor& x) const {
    return x * (x.square().mean(-1, true) + 1e-6).rsqrt() * gain;
  }
};
TORCH_MODULE(RmsNorm);

/// It has neither.
struct SwishImpl : nn::Module {
  [[gnu::noinline]] Tensor forward(const Tensor& x) {
    return x * x.sigmoid();
  }  // NOLINT(*-to-static)
};
TORCH_MODULE(Swish);

struct BlockImpl : nn::Module {
  RmsNorm before = register_module("before", RmsNorm());
  nn::Sequential mixer = register_module(
      "mixer", nn::Sequential(nn::Linear(width, 4 * width), Swish(), nn::Linear(4 * width, width)));
  RmsNorm after = register_module("after", RmsNorm());

  [[gnu::noinline]] Tensor forward(const Tensor& x) { return after(x + mixer->forward(before(x))); }
};
TORCH_MODULE(Block);

struct LanguageModel : nn::Module {
  nn::Embedding embedding = register_module("embedding", nn::Embedding(100, width));
  nn::LSTM memory = register_module("memory", nn::LSTM(width, width));
  nn::ModuleList blocks = register_module("blocks", nn::ModuleList(Block(), Block()));
  nn::Linear head = register_module("head", nn::Linear(width, 100));

  /// Only debug information shows this one on the stack.
  [[gnu::always_inline]] Tensor forward(const Tensor& tokens) {
    Tensor x = std::get<0>(memory(embedding(tokens)));
    for (const auto& block : *blocks) x = block->as<Block>()->forward(x);
    return head(x).log_softmax(-1);
  }
};

LOOP(language_model) {
  LanguageModel model;
  optim::Adam optimizer(model.parameters(), 0.001);
  truth.repeat(steps, [&](int) {
    const Tensor tokens =
        truth.in("data", [] { return torch::randint(100, {16, 8}, torch::kLong); });
    const auto forward = [&] {
      const Tensor scores = model.forward(tokens);
      truth.in("other", [] { simulate(1); });  // which must be charged to no module
      return torch::nll_loss(scores.flatten(0, 1), tokens.flatten());
    };
    return Truth::Losses{{"loss", truth.train(optimizer, forward)}};
  });
}

}  // namespace
}  // namespace loops
