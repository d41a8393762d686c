// Two LibTorch programs that have never heard of looptap.
//
//   looptap run configs/quick_look.yaml -- unmodified cnn
//   looptap run configs/quick_look.yaml -- unmodified gan
//
// A second argument is the step at which a layer starts to make NaNs.
#include <torch/torch.h>

#include <cstdio>

namespace {

namespace nn = torch::nn;

constexpr int steps = 60;

/// Its output overflows, and nothing before it does.
void spoil(nn::LinearImpl& layer) { layer.weight.data().fill_(3e38); }

struct Classifier : nn::Module {
  nn::Sequential features =
      register_module("features", nn::Sequential(nn::Conv2d(1, 4, 3), nn::BatchNorm2d(4),
                                                 nn::ReLU(), nn::MaxPool2d(2), nn::Flatten()));
  nn::Linear head = register_module("head", nn::Linear(36, 2));

  torch::Tensor forward(const torch::Tensor& x) { return head(features->forward(x)); }
};

/// Tells whether the top half of a picture is the brighter.
void train_cnn(int spoil_at) {
  Classifier model;
  torch::optim::Adam optimizer(model.parameters(), 0.02);
  const auto batch_loss = [&] {
    const torch::Tensor labels = torch::randint(2, {32}, torch::kLong);
    const torch::Tensor images = torch::randn({32, 1, 8, 8});
    images.slice(2, 0, 4) += labels.view({32, 1, 1, 1});
    return torch::cross_entropy_loss(model.forward(images), labels);
  };
  for (int step = 0; step < steps; ++step) {
    if (step == spoil_at) spoil(*model.head);
    const torch::Tensor loss = batch_loss();
    loss.backward();
    optimizer.step();
    optimizer.zero_grad();
    std::printf("%.9g\n", loss.item<double>());
  }
  std::printf("on a fresh batch: %.9g\n", batch_loss().item<double>());
}

/// Learns to draw from a normal distribution around 3.
void train_gan(int spoil_at) {
  nn::Sequential generator(nn::Linear(4, 16), nn::ReLU(), nn::Linear(16, 1));
  nn::Sequential discriminator(nn::Linear(1, 16), nn::LeakyReLU(), nn::Linear(16, 1));
  torch::optim::Adam of_discriminator(discriminator->parameters(), 0.02);
  torch::optim::Adam of_generator(generator->parameters(), 0.005);
  const auto judge = [&](const torch::Tensor& samples, double label) {
    const torch::Tensor loss = torch::binary_cross_entropy_with_logits(
        discriminator->forward(samples), torch::full({64, 1}, label));
    loss.backward();
    return loss.item<double>();
  };
  for (int step = 0; step < steps; ++step) {
    if (step == spoil_at) spoil(generator->at<nn::LinearImpl>(2));
    of_discriminator.zero_grad();
    const double real_loss = judge(torch::randn({64, 1}) + 3, 1);
    const torch::Tensor fake = generator->forward(torch::randn({64, 4}));
    const double fake_loss = judge(fake.detach(), 0);
    of_discriminator.step();
    of_generator.zero_grad();
    const double generator_loss = judge(fake, 1);
    of_generator.step();
    std::printf("%.9g %.9g mean %.9g\n", real_loss + fake_loss, generator_loss,
                fake.mean().item<double>());
  }
}

}  // namespace

int main(int argc, char** argv) {
  torch::manual_seed(0);
  const int spoil_at = argc > 2 ? std::stoi(argv[2]) : -1;
  argc > 1 && std::string(argv[1]) == "gan" ? train_gan(spoil_at) : train_cnn(spoil_at);
}
