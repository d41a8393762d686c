// The loop of the manual: epochs over a shuffling loader, with dropout and a schedule of learning
// rates. The config's variables vary it, and kill it.
#include <torch/data.h>

#include <csignal>
#include <thread>

#include "scenario.hpp"

namespace scenario {
namespace {

namespace optim = torch::optim;

/// It draws random numbers as it is read, as augmentation does.
struct NoisyPoints : torch::data::Dataset<NoisyPoints> {
  torch::data::Example<> get(std::size_t index) override {
    const at::Tensor point = (torch::arange(4.F) * static_cast<double>(index + 1)).sin();
    return {point + (0.01 * torch::randn({4})), point.sum(0, true)};
  }
  std::optional<std::size_t> size() const override { return 40; }
};

constexpr std::int64_t batches_per_epoch = 10;

auto make_loader() {
  return torch::data::make_data_loader(NoisyPoints().map(torch::data::transforms::Stack<>()), 4);
}

nn::Sequential make_regressor(std::int64_t width) {
  return nn::Sequential(nn::Linear(4, width), nn::Tanh(), nn::Dropout(0.2), nn::Linear(width, 1));
}

class EpochLoop {
 public:
  explicit EpochLoop(looptap::Run& run) : run_(run), config_(run.config()) {
    if (unfreeze_at_ >= 0) {
      for (at::Tensor& parameter : model_[0]->parameters()) parameter.set_requires_grad(false);
    }
    looptap::watch(run, *model_);
    if (config_.variable("watch_optimizer", true)) looptap::watch(run, optimizer_);
    if (config_.variable("watch_scheduler", true)) {
      looptap::watch(run, decay_);
      looptap::watch(run, plateau_);
    }
  }

  void train() {
    const auto loader = make_loader();
    // A run that resumes at that very step has not added the group yet.
    if (config_.variable("unfreeze_early", true) && run_.position().batch > unfreeze_at_)
      unfreeze_if_due();
    for (auto e = run_.position().epoch; e < config_.variable("epochs", 3); ++e) {
      const auto epoch = run_.epoch(config_.variable("length", batches_per_epoch));
      if (config_.variable("resumable", true)) {
        for (auto& batch : looptap::resumable(run_, *loader)) train_on(batch);
      } else {
        for (auto& batch : *loader) train_on(batch);
      }
      if (config_.variable("save_after_data", -1) == e) {
        looptap::request_checkpoint(run_);
        std::raise(SIGKILL);
      }
      plateau_.step(1);  // it never improves, so every other epoch lowers the rate
    }
    std::printf("steps %ld lr %a\n", run_.position().batch,
                optimizer_.param_groups()[0].options().get_lr());
    print_exactly(model_->parameters());
  }

 private:
  void unfreeze_if_due() {
    const std::int64_t at = run_.position().batch;
    const bool is_due =
        config_.variable("unfreeze_once", false) ? at == unfreeze_at_ : at >= unfreeze_at_;
    if (unfreeze_at_ >= 0 && is_due && optimizer_.param_groups().size() == 1) {
      for (at::Tensor& parameter : model_[0]->parameters()) parameter.set_requires_grad(true);
      optimizer_.add_param_group(optim::OptimizerParamGroup(model_[0]->parameters()));
      if (config_.variable("unfreeze_early", true)) looptap::watch(run_, optimizer_);
    }
  }

  void train_on(const torch::data::Example<>& batch) {
    const std::int64_t at = run_.position().batch;
    unfreeze_if_due();
    const std::string schedules = config_.variable("schedules", "inside");
    if (schedules == "before") decay_.step();
    {
      const auto step = run_.step();
      optimizer_.zero_grad();
      const double spoiler = config_.variable("nan_at", -1) == at ? NAN : 1;
      looptap::backward(run_, torch::mse_loss(model_->forward(batch.data), batch.target) * spoiler);
      optimizer_.step();
      if (schedules == "inside") decay_.step();
      std::this_thread::sleep_for(std::chrono::milliseconds(config_.variable("sleep_ms", 0)));
    }
    if (schedules == "after") decay_.step();
    if (config_.variable("kill_after", -1) == at + 1) std::raise(SIGKILL);
  }

  looptap::Run& run_;
  const looptap::Config& config_;
  std::int64_t unfreeze_at_ = config_.variable("unfreeze_at", -1);
  nn::Sequential model_ = make_regressor(config_.variable("width", 8));
  optim::Adam optimizer_{unfreeze_at_ >= 0 ? model_[3]->parameters() : model_->parameters(), 0.01};
  optim::StepLR decay_{optimizer_, 7, 0.9};
  optim::ReduceLROnPlateauScheduler plateau_{optimizer_, optim::ReduceLROnPlateauScheduler::min,
                                             0.9, 1};
};

}  // namespace

void epochs(looptap::Run& run) {
  torch::manual_seed(2);
  EpochLoop(run).train();
}

/// The Trainer over the same loader.
void trained_epochs(looptap::Run& run) {
  torch::manual_seed(2);
  nn::Sequential model = make_regressor(8);
  std::unique_ptr<optim::Optimizer> optimizer;
  if (run.config().variable("lbfgs", false)) {
    optimizer =
        std::make_unique<optim::LBFGS>(model->parameters(), optim::LBFGSOptions(0.1).max_iter(3));
  } else {
    optimizer = std::make_unique<optim::Adam>(model->parameters(), 0.01);
  }
  const auto criterion = [](const at::Tensor& output, const at::Tensor& target) {
    return torch::mse_loss(output, target);
  };
  looptap::Trainer trainer(run, model, *optimizer, criterion, {.device = "cpu"});
  run.on("batch_start", [&](const looptap::Event& event) {
    if (event.position().batch == run.config().variable("kill_after", -1)) std::raise(SIGKILL);
  });
  const auto loader = make_loader();
  trainer.fit(looptap::loader_batches(*loader), {.epochs = 3});
  print_exactly(model->parameters());
}

/// Sparse gradients, and so a sparse momentum, and buffers in two sparse layouts.
void sparse(looptap::Run& run) {
  torch::manual_seed(2);
  nn::Embedding table(nn::EmbeddingOptions(1000, 2).sparse(true));
  const at::Tensor corner =
      torch::sparse_coo_tensor(torch::tensor({{3}, {5}}), torch::ones({1}), {1 << 20, 1 << 20});
  const at::Tensor graph = table->register_buffer("graph", corner);
  const at::Tensor rows = table->register_buffer("rows", torch::eye(3).to_sparse_csr());
  optim::SGD optimizer(table->parameters(), optim::SGDOptions(0.1).momentum(0.9));
  looptap::watch(run, *table);
  looptap::watch(run, optimizer);
  while (run.position().batch < run.config().variable("steps", 8)) {
    const auto step = run.step();
    optimizer.zero_grad();
    looptap::backward(run, table(torch::randint(100, {4})).square().sum());
    optimizer.step();
    graph._values().mul_(2);
    rows.values().add_(1);
  }
  print_exactly(std::vector{table->weight, graph._values(), rows.values()});
}

/// A model that no shared_ptr owns gets a new head.
void new_head(looptap::Run& run) {
  struct Headed : nn::Module {
    nn::Linear head = register_module("head", nn::Linear(2, 1));
  } model;
  looptap::watch(run, model);
  model.head = model.replace_module("head", nn::Linear(2, 3));
  looptap::save_checkpoint(run, "out.pt");
}

}  // namespace scenario
