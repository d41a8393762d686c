#include <torch/cuda.h>
#include <torch/data.h>

#include "problem.hpp"

namespace test {
namespace {

using looptap::Event;
using looptap::Run;

TEST_CASE("the trainer emits Composer's events in Composer's order") {
  std::string log;
  Problem problem;
  Run run;
  run.on("*", [&](const Event& event) {
    if (event.name() != "metric") log += std::string(event.name()) + " ";
  });
  auto trainer = problem.trainer(run, {.grad_accum = 2});
  const std::string microbatch =
      "before_forward after_forward before_loss after_loss before_backward after_backward ";
  const std::string step =
      "before_dataloader after_dataloader batch_start before_train_batch " + microbatch +
      microbatch + "after_train_batch before_optimizer_step after_optimizer_step batch_end ";
  const std::string eval =
      "eval_before_all eval_start eval_batch_start eval_before_forward eval_after_forward "
      "eval_batch_end eval_end eval_after_all ";
  SUBCASE("evaluating after each epoch") {
    trainer.fit(problem.batches(40), {.epochs = 1, .eval = problem.batches(40)});
    CHECK(log == "before_loop max_duration fit_start epoch_start " + step +
                     "batch_checkpoint epoch_end " + eval + "epoch_checkpoint fit_end ");
  }
  SUBCASE("evaluating every second step") {
    trainer.fit(problem.batches(20),
                {.steps = 2, .eval = problem.batches(40), .eval_every_steps = 2});
    CHECK(log == "before_loop max_duration fit_start epoch_start " + step + "batch_checkpoint " +
                     step + eval + "batch_checkpoint epoch_end epoch_checkpoint fit_end ");
  }
  SUBCASE("predicting") {
    trainer.predict(problem.batches(40));
    CHECK(log ==
          "before_loop predict_start predict_batch_start predict_before_forward "
          "predict_after_forward "
          "predict_batch_end predict_end ");
  }
}

TEST_CASE("it trains exactly as a hand-written loop does") {
  Problem by_hand;
  const looptap::Batches data = by_hand.batches();
  for (int step = 0; step < 12; ++step) {
    const looptap::Batch batch = data.fetch(step / 4, step % 4).value_or(looptap::Batch{});
    by_hand.optimizer.zero_grad();
    cross_entropy(by_hand.model->forward(batch.input), batch.target).backward();
    by_hand.optimizer.step();
  }
  Problem problem;
  Run run;
  auto trainer = problem.trainer(run);
  SUBCASE("in one go") { trainer.fit(problem.batches(), {.epochs = 3}); }
  SUBCASE("stopping in mid-epoch to evaluate") {
    trainer.fit(problem.batches(), {.steps = 6});
    CHECK(run.position().batch_in_epoch == 2);
    trainer.evaluate(problem.batches());
    trainer.fit(problem.batches(), {.epochs = 9, .steps = 12});
  }
  CHECK(run.position().sample == 120);
  CHECK(problem.weights().equal(by_hand.weights()));
}

TEST_CASE("uneven microbatches give the gradient of the whole batch") {
  const auto train = [](std::int64_t grad_accum) {
    Problem problem(0);
    Run run;
    auto trainer = problem.trainer(run, {.grad_accum = grad_accum});
    std::int64_t largest = 0;
    run.on("after_loss",
           [&](const Event&) { largest = std::max(largest, trainer.state().output.size(0)); });
    trainer.fit(problem.batches(), {.epochs = 1});
    return std::pair(problem.weights(), largest);
  };
  CHECK(train(3).first.allclose(train(1).first, 1e-4, 1e-6));
  CHECK(train(3).second == 4);
  CHECK(train(50).second == 1);
}

TEST_CASE("evaluation weighs by samples, and leaves each module's mode as it was") {
  Problem problem;
  Run run;
  const auto accuracy = [](const at::Tensor& logits, const at::Tensor& labels) {
    return logits.argmax(1).eq(labels).to(torch::kFloat).mean();
  };
  auto trainer = problem.trainer(run, {.metrics = {{"accuracy", accuracy}}});
  trainer.fit(problem.batches(), {.epochs = 20});
  problem.model[1]->eval();
  const auto means = trainer.evaluate(problem.batches(7));
  const at::Tensor logits = trainer.predict(looptap::tensor_batches(problem.inputs, {}, 7));
  CHECK(means.at("accuracy") > 0.9);
  CHECK(means.at("loss") == doctest::Approx(cross_entropy(logits, problem.labels).item<double>()));
  CHECK_FALSE(logits.requires_grad());
  CHECK_FALSE(problem.model[1]->is_training());
  CHECK(problem.model[2]->is_training());
}

struct Rows : torch::data::Dataset<Rows> {
  explicit Rows(const Problem& of) : problem(&of) {}
  torch::data::Example<> get(std::size_t index) override {
    const auto row = static_cast<std::int64_t>(index);
    return {problem->inputs[row], problem->labels[row]};
  }
  std::optional<std::size_t> size() const override { return 40; }
  const Problem* problem;
};

TEST_CASE("a torch::data loader with workers serves as data, whether its length is known or not") {
  for (const std::int64_t count : {0, 4}) {
    Problem problem(0);
    Problem twin(0);
    Run run;
    Run other;
    const auto loader = torch::data::make_data_loader<torch::data::samplers::SequentialSampler>(
        Rows(problem).map(torch::data::transforms::Stack<>()),
        torch::data::DataLoaderOptions(10).workers(2));
    auto trainer = problem.trainer(run);
    const looptap::Batches data = looptap::loader_batches(*loader, count);
    trainer.fit(data, {.steps = 6});
    trainer.fit(data, {.epochs = 3});
    twin.trainer(other).fit(looptap::tensor_batches(twin.inputs, twin.labels, 10), {.epochs = 3});
    CHECK(problem.weights().equal(twin.weights()));
  }
}

TEST_CASE("the trainer refuses what it cannot do") {
  Problem problem;
  Run run;
  CHECK_THROWS_WITH(problem.trainer(run, {.device = "gpu"}), doctest::Contains("is no device"));
  CHECK_THROWS_WITH(problem.trainer(run, {.device = "cuda:99"}), doctest::Contains("is not there"));
  CHECK_THROWS_AS(problem.trainer(run, {.grad_accum = 0}), looptap::Error);
  CHECK_THROWS_AS(problem.trainer(run).fit(problem.batches(), {}), looptap::Error);
  const auto nothing = looptap::tensor_batches(torch::zeros({0, 6}), {}, 4);
  CHECK_THROWS_WITH(problem.trainer(run).fit(nothing, {.steps = 1}),
                    doctest::Contains("no batches"));
  const looptap::Trainer automatic(run, problem.model, problem.optimizer, cross_entropy);
  CHECK(automatic.device().is_cuda() == torch::cuda::is_available());
}

TEST_CASE("a guard's objection to the gradients comes before the update") {
  Problem problem;
  const at::Tensor before = problem.weights();
  Run run;
  run.on("after_backward", [](const Event&) { throw std::domain_error("NaN"); }, {.guard = true});
  CHECK_THROWS_AS(problem.trainer(run).fit(problem.batches(), {.epochs = 1}), std::domain_error);
  CHECK(problem.weights().equal(before));
}

TEST_CASE("the clip_gradients example clips whatever is watched, each tensor once") {
  const Sandbox sandbox;
  Problem problem;
  const at::Tensor before = problem.weights();
  Run run(sandbox.config("callbacks: [clip_gradients: {max_norm: 0.01}]",
                         {"plugin_paths=" EXAMPLE_PLUGINS}));
  const auto step_by_hand = [&] {
    looptap::backward(run, cross_entropy(problem.model->forward(problem.inputs), problem.labels));
    problem.optimizer.step();
  };
  SUBCASE("by the trainer") { problem.trainer(run).fit(problem.batches(), {.steps = 1}); }
  SUBCASE("by inference") { step_by_hand(); }
  SUBCASE("as a module") {
    looptap::watch(run, *problem.model);
    step_by_hand();
  }
  SUBCASE("as an optimizer") {
    looptap::watch(run, problem.optimizer);
    step_by_hand();
  }
  SUBCASE("as tensors, which replace those of the same name") {
    const at::Tensor stale = torch::ones({1}).requires_grad_();
    stale.mutable_grad() = torch::full({1}, 1e6);
    for (const auto& named : problem.model->named_parameters()) {
      looptap::watch(run, stale, named.key());
      looptap::watch(run, named.value(), named.key());
    }
    step_by_hand();
  }
  const double norm_of_update = (problem.weights() - before).norm().item<double>();
  CHECK(norm_of_update / (0.3 * 0.01) == doctest::Approx(1).epsilon(0.001));
}

}  // namespace
}  // namespace test
