#include <torch/optim.h>

#include "problem.hpp"

namespace test {
namespace {

namespace optim = torch::optim;
struct Training {
  explicit Training(const MakeOptimizer& make, bool reversed = false) {
    std::vector<at::Tensor> parameters = problem.model->parameters();
    if (reversed) std::ranges::reverse(parameters);
    optimizer = make(parameters);
    looptap::watch(run, *problem.model);
    looptap::watch(run, *optimizer);
  }

  void train(int steps) {
    for (int i = 0; i < steps; ++i) {
      const auto step = run.step();
      optimizer->step([&] {
        optimizer->zero_grad();
        at::Tensor loss = cross_entropy(problem.model->forward(problem.inputs), problem.labels);
        loss.backward();
        return loss;
      });
    }
  }

  Problem problem;
  std::unique_ptr<optim::Optimizer> optimizer;
  looptap::Run run;
};

TEST_CASE("each of LibTorch's optimizers resumes bit for bit, in any order of its parameters") {
  const Sandbox box;
  const std::vector<MakeOptimizer> makers{
      maker<optim::SGD>(optim::SGDOptions(0.1).momentum(0.9).nesterov(true)),
      maker<optim::Adam>(optim::AdamOptions(0.01).amsgrad(true)),
      maker<optim::AdamW>(optim::AdamWOptions(0.01)),
      maker<optim::RMSprop>(optim::RMSpropOptions(0.01).momentum(0.5).centered(true)),
      maker<optim::Adagrad>(optim::AdagradOptions(0.1).lr_decay(0.1)),
      maker<optim::LBFGS>(optim::LBFGSOptions(0.05).max_iter(2))};
  for (const MakeOptimizer& make : makers) {
    Training unbroken(make);
    unbroken.train(3);
    unbroken.optimizer->param_groups()[0].options().set_lr(0.02);
    looptap::save_checkpoint(unbroken.run, box.folder() / "c.pt");
    unbroken.train(3);

    Training resumed(make, &make != &makers.back());  // L-BFGS joins them into one vector
    looptap::restore_checkpoint(resumed.run, box.folder() / "c.pt");
    CHECK(resumed.run.position().batch == 3);
    resumed.train(3);
    CHECK(resumed.problem.weights().equal(unbroken.problem.weights()));
  }
}

TEST_CASE("several models and optimizers, raw tensors and state of one's own") {
  const Sandbox box;
  struct Program {
    explicit Program(double fill)
        : point(torch::full({2}, fill, torch::requires_grad())), label(std::to_string(fill)) {
      for (torch::nn::Linear* model : {&first, &second, &third})
        (*model)->weight.data().fill_(fill++);
      looptap::watch(run, *first);
      looptap::watch(run, *second);
      looptap::watch(run, *third, "critic");
      looptap::watch(run, point, "point");
      looptap::watch(run, optimizer, "of_point");
      looptap::watch_state(run, "label", label);
      looptap::watch_state(
          run, "seen", [&] { return seen; },
          [&](const c10::IValue& saved) { seen = {saved.toListRef()[0].toInt()}; });
    }
    torch::nn::Linear first{1, 1}, second{1, 1}, third{1, 1};
    at::Tensor point;
    optim::SGD optimizer{{point}, 0.1};
    std::string label;
    std::vector<std::int64_t> seen{0};
    looptap::Run run;
  };
  Program saved(1);
  saved.seen = {42};
  looptap::save_checkpoint(saved.run, box.folder() / "c.pt");
  Program loaded(10);
  const auto dict = looptap::restore_checkpoint(loaded.run, box.folder() / "c.pt").toGenericDict();
  CHECK(torch::cat({loaded.first->weight[0], loaded.second->weight[0], loaded.third->weight[0],
                    loaded.point})
            .equal(torch::tensor({1.F, 2.F, 3.F, 1.F, 1.F})));
  CHECK(loaded.label == saved.label);
  CHECK(loaded.seen == saved.seen);
  CHECK(dict.at("model").toGenericDict().at("weight").toTensor().item<float>() == 1);

  Program other(10);
  looptap::watch(other.run, torch::zeros({3}), "point");
  CHECK_THROWS_WITH(
      looptap::restore_checkpoint(other.run, box.folder() / "c.pt"),
      doctest::Contains("the tensor 'point' has the shape [2] in the file, and [3] here"));
  CHECK(other.first->weight.item<float>() == 10);
}

TEST_CASE("the latest and the best, by epochs, with the Trainer") {
  const Sandbox box;
  CHECK(!looptap::latest_checkpoint(box.folder()));
  CHECK(!looptap::best_checkpoint(box.folder()));
  looptap::Run run(box.config(
      "callbacks: [checkpoint: {every_epochs: 2, checkpoints_to_keep: -1, best_metric: eval/loss, "
      "best_mode: max, folder: saved}]"));
  Problem problem;
  auto trainer = problem.trainer(run);
  trainer.fit(problem.batches(), {.epochs = 5, .eval = problem.batches()});
  CHECK(box.files("saved") == Names{"best.pt", "checkpoint_16.pt", "checkpoint_8.pt"});
  looptap::restore_checkpoint(run, looptap::latest_checkpoint(box.folder() / "saved").value_or(""));
  CHECK(run.position().epoch == 4);
  looptap::restore_checkpoint(run, looptap::best_checkpoint(box.folder() / "saved").value_or(""));
  CHECK(run.position().batch == 4);
  const auto step = run.step();
  CHECK_THROWS_WITH(looptap::restore_checkpoint(run, "any.pt"),
                    doctest::Contains("inside an epoch or a step"));
}

TEST_CASE("checkpoints are refused in a program that neither watches nor optimises anything") {
  const Sandbox box;
  looptap::Run run(box.config("callbacks: [checkpoint]"));
  CHECK_THROWS_WITH(run.step().end(), doctest::Contains("no weights to save"));
}

TEST_CASE("what cannot be saved is refused at the first step") {
  struct Own : optim::Optimizer {
    explicit Own(const std::vector<at::Tensor>& parameters)
        : Optimizer(parameters, std::make_unique<optim::SGDOptions>(1)) {}
    at::Tensor step(LossClosure /*closure*/) override { return {}; }
  };
  const Sandbox box;
  Problem problem;
  Own own(problem.model->parameters());
  looptap::Run run(box.config("callbacks: [checkpoint]"));
  SUBCASE("an optimizer of one's own") {
    looptap::watch(run, *problem.model);
    looptap::watch(run, own);
    CHECK_THROWS_WITH(run.step().end(),
                      doctest::Contains("give its state to looptap::watch_state"));
    looptap::unwatch(run, own);
    run.step().end();
    run.close();
    CHECK(has(box.printed(), "for a loop without epochs, set 'every'"));
  }
}

TEST_CASE("an epoch that close() ends is still saved") {
  const Sandbox sandbox;
  Problem problem;
  looptap::Run run(sandbox.config("callbacks: [checkpoint]"));
  looptap::watch(run, *problem.model);
  const auto epoch = run.epoch();
  run.step().end();
  run.close();
  CHECK(std::filesystem::exists(run.folder() / "checkpoint_1.pt"));
}

}  // namespace
}  // namespace test
