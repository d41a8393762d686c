// The models of tests/support/twins.py.
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>

#include "scenario.hpp"

namespace scenario {
namespace {

struct Twin : nn::Module {
  virtual at::Tensor forward(const at::Tensor& x) = 0;
};

struct ResidualBlock : nn::Module {
  static nn::Conv2d convolution() {
    return nn::Conv2d(nn::Conv2dOptions(4, 4, 3).padding(1).bias(false));
  }

  nn::Conv2d conv1 = register_module("conv1", convolution());
  nn::BatchNorm2d bn1 = register_module("bn1", nn::BatchNorm2d(4));
  nn::ReLU relu = register_module("relu", nn::ReLU(nn::ReLUOptions(true)));
  nn::Conv2d conv2 = register_module("conv2", convolution());
  nn::BatchNorm2d bn2 = register_module("bn2", nn::BatchNorm2d(4));

  at::Tensor forward(const at::Tensor& x) {
    LOOPTAP_FORWARD(x);
    return relu(bn2(conv2(relu(bn1(conv1(x))))) + x);
  }
};

struct ResNet : Twin {
  nn::Conv2d stem = register_module("stem", nn::Conv2d(1, 4, 3));
  nn::Sequential blocks =
      register_module("blocks", nn::Sequential(ResidualBlock(), ResidualBlock()));
  nn::Sequential head = register_module(
      "head", nn::Sequential(nn::AdaptiveAvgPool2d(1), nn::Flatten(), nn::Linear(4, 3)));

  at::Tensor forward(const at::Tensor& x) override {
    LOOPTAP_FORWARD(x);
    return head->forward(blocks->forward(stem(x)));
  }
};

struct Transformer : Twin {
  nn::Embedding embed = register_module("embed", nn::Embedding(11, 8));
  nn::TransformerEncoder encoder = register_module(
      "encoder", nn::TransformerEncoder(nn::TransformerEncoderOptions(
                     nn::TransformerEncoderLayerOptions(8, 2).dim_feedforward(16).dropout(0), 2)));
  nn::Linear up = register_module("up", nn::Linear(8, 5));
  nn::ReLU relu = register_module("relu", nn::ReLU(nn::ReLUOptions(true)));  // of a view

  at::Tensor forward(const at::Tensor& x) override {
    LOOPTAP_FORWARD(x);
    return relu(up(encoder(embed(x))));
  }
};

struct Recurrent : Twin {
  nn::Linear project = register_module("project", nn::Linear(3, 4));
  nn::LSTM lstm = register_module("lstm", nn::LSTM(nn::LSTMOptions(4, 5).num_layers(2)));
  nn::Linear head = register_module("head", nn::Linear(5, 2));

  at::Tensor forward(const at::Tensor& x) override {
    LOOPTAP_FORWARD(x);
    const auto [first, state] = lstm(project(x));
    return head(std::get<0>(lstm(project(x.flip(0)), state)) + first);
  }
};

std::vector<at::Tensor> saved_batches() {
  std::vector<at::Tensor> batches;
  const c10::IValue saved = looptap::read_checkpoint("batches.pt");
  for (const c10::IValue& batch : saved.toListRef()) batches.push_back(batch.toTensor());
  return batches;
}

}  // namespace

void twin(looptap::Run& run) {
  const std::map<std::string, std::shared_ptr<Twin>> twins{
      {"resnet", std::make_shared<ResNet>()},
      {"transformer", std::make_shared<Transformer>()},
      {"lstm", std::make_shared<Recurrent>()}};
  Twin& model = *twins.at(run.config().variable("model", "resnet"));
  looptap::load_state_dict(model, "weights.pt");
  model.to(run.config().variable("bfloat16", false) ? at::kBFloat16 : at::kFloat);
  looptap::watch(run, model);
  const std::vector<at::Tensor> batches = saved_batches();
  for (const at::Tensor& batch : batches) {
    const auto step = run.step();
    model.zero_grad();
    model.forward(batch).square().sum().backward();
  }
  if (!run.config().variable("evaluate", false)) return;
  const auto evaluation = run.phase(looptap::Phase::eval);
  const at::NoGradGuard no_grad;
  const auto step = run.step();
  model.forward(batches.front());
}

void script(looptap::Run& run) {
  const torch::jit::GraphOptimizerEnabledGuard optimises(run.config().variable("optimises", false));
  torch::manual_seed(0);
  torch::jit::Module model = torch::jit::load("model.pt");
  std::vector<at::Tensor> parameters;
  for (const at::Tensor& parameter : model.parameters()) parameters.push_back(parameter);
  torch::optim::SGD optimizer(parameters, run.config().variable("lr", 0.0));
  looptap::watch(run, model);
  for (const at::Tensor& batch : saved_batches()) {
    try {
      const auto step = run.step();
      optimizer.zero_grad();
      const at::Tensor loss = model.forward({batch}).toTensor().square().sum();
      looptap::backward(run, loss);
      optimizer.step();
      std::printf("%a\n", loss.item<double>());
    } catch (const std::exception& error) {
      std::printf("skipped a batch: %s\n", error.what());
    }
  }
  print_exactly(parameters);
  looptap::without_hooks(model).save("trained.pt");
  if (!run.config().variable("exports", false)) return;
  model.eval();
  model.save("watched.pt");
  model.clone().save("cloned.pt");
  model.deepcopy().save("copied.pt");
  torch::jit::freeze(model).save("frozen.pt");
  model._save_for_mobile("mobile.ptl");
  model.attr("head").toModule().save("head.pt");
  {
    const auto step = run.step();
    model.forward({saved_batches().front()});
  }
  run.close();
  model.save("afterwards.pt");
}

}  // namespace scenario
