// Models whose tensors are too large to copy carelessly.
#include "scenario.hpp"

namespace scenario {

/// Each step multiplies parameter i by i + 2. Those with an odd i are not contiguous.
void large_parameters(looptap::Run& run) {
  torch::manual_seed(1);
  const auto model = std::make_shared<nn::Module>();
  for (int i = 0; i < run.config().variable("parameters", 1); ++i) {
    const at::Tensor values = torch::randn({4096, 2048}).add_(3);
    const at::Tensor& weight =
        model->register_parameter("p" + std::to_string(i), i % 2 == 0 ? values : values.t());
    weight.mutable_grad() = torch::ones_like(weight);
  }
  looptap::watch(run, *model);
  for (int i = 0; i < 2; ++i) {
    const auto step = run.step();
    const at::NoGradGuard no_grad;
    int factor = 2;
    for (const at::Tensor& weight : model->parameters()) weight.mul_(factor++);
  }
}

/// Its weight's gradient is sparse. Step 1 looks up no row at all.
void sparse_embedding(looptap::Run& run) {
  nn::Embedding model(nn::EmbeddingOptions(run.config().variable("rows", 10), 4).sparse(true));
  nn::init::ones_(model->weight);
  looptap::watch(run, *model);
  for (const std::int64_t count : {3, 0, 2}) {
    const auto step = run.step();
    model->zero_grad();
    looptap::backward(run, model->forward(torch::tensor({7, 2, 7}).narrow(0, 0, count)).sum());
    looptap::log_histogram(run, "gradient", model->weight.grad());
  }
}

}  // namespace scenario
