// A callback that uses ATen, and so links LibTorch. Unlike an observer, it changes training.
#include <cmath>
#include <looptap/torch/plugin.hpp>

namespace {

struct ClipGradients : looptap::Callback {
  double max_norm = 1;
  std::string event = "after_backward";

  static void describe(looptap::Spec<ClipGradients>& spec) {
    spec.summary("Scales the gradients down to a largest total norm.");
    spec.needs(LOOPTAP_LIBTORCH);
    spec.guard();  // training must not go on unclipped
    spec.option("max_norm", &ClipGradients::max_norm, "The largest L2 norm of all gradients.")
        .min(0);
    spec.option("event", &ClipGradients::event,
                "When to clip. With gradient accumulation, use after_train_batch.");
  }

  void start() override {
    on(event, [this](const looptap::Event&) { clip(); });
  }

 private:
  void clip() const {
    std::vector<at::Tensor> gradients;
    double squares = 0;
    for (const looptap::NamedTensor& parameter : looptap::watched_parameters(host())) {
      if (!parameter.tensor.grad().defined()) continue;
      gradients.push_back(parameter.tensor.grad().detach());
      squares += gradients.back().square().sum().item<double>();
    }
    if (gradients.empty())
      throw std::runtime_error("no gradients; call looptap::watch(run, model)");

    const double norm = std::sqrt(squares);
    host().log_metric("gradient_norm", norm);
    if (norm <= max_norm) return;
    for (const at::Tensor& gradient : gradients) gradient.mul_(max_norm / norm);
  }
};

}  // namespace

LOOPTAP_PLUGIN(ClipGradients, "clip_gradients")
