// A program that uses what release 0.2 added to the API. It made run/, with
// run/resolved_config.yaml.
#include <torch/nn.h>
#include <torch/optim.h>

#include <cstdio>
#include <looptap/torch.hpp>

namespace release_0_2 {

struct Net : torch::nn::Module {
  torch::nn::Linear layer = register_module("layer", torch::nn::Linear(2, 1));
};

// This only has to compile and link.
void use_the_schedulers(looptap::Run& run, torch::optim::StepLR& steps,
                        torch::optim::ReduceLROnPlateauScheduler& plateau) {
  looptap::watch(run, plateau, "plateau");
  looptap::unwatch(run, plateau);
  looptap::unwatch(run, steps);
}

}  // namespace release_0_2

namespace scenario {

void as_of_0_2(looptap::Run& run) {
  release_0_2::Net net;
  torch::optim::Adam optimizer(net.parameters(), 0.1);
  torch::optim::StepLR scheduler(optimizer, 3, 0.5);
  std::int64_t attempts = 0;
  looptap::watch(run, net);
  looptap::watch(run, optimizer);
  looptap::watch(run, scheduler);
  looptap::watch_state(run, "attempts", attempts);
  const std::int64_t first_epoch = run.position().epoch;
  ++attempts;
  const std::vector<double> scales{1, 2};
  for (auto e = first_epoch; e < run.config().variable("epochs", 2); ++e) {
    const looptap::Epoch epoch = run.epoch(2);
    for (const double scale : looptap::resumable(run, scales, "scales")) {
      const at::Tensor x = torch::randn({4, 2}) * scale;
      const looptap::Step step = run.step();
      optimizer.zero_grad();
      torch::mse_loss(net.layer(x), x.sum(1, true)).backward();
      optimizer.step();
      scheduler.step();
    }
  }
  std::printf("attempt %ld, bias %.6f\n", attempts, net.layer->bias.item<double>());
}

}  // namespace scenario
