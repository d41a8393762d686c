#include <torch/nn.h>

#include <random>
#include <thread>

#include "problem.hpp"

namespace test {
namespace {

namespace nn = torch::nn;
using Function = std::function<at::Tensor(at::Tensor)>;

at::Tensor unchanged(at::Tensor x) { return x; }

/// Five layers, of which the third, "2", is a function of the test's.
struct Guarded {
  explicit Guarded(const Function& middle, const std::string& options = "{}")
      : run(box.config("debugging: {forward_hooks: [nan: " + options + "]}")),
        model(nn::Linear(4, 4), nn::Tanh(), nn::Functional(middle), nn::Softmax(1),
              nn::Linear(4, 1)),
        optimizer(model->parameters(), 0.1) {
    looptap::watch(run, *model);
  }

  void step(const at::Tensor& x = torch::ones({2, 4}), const Function& loss = unchanged) {
    auto step = run.step();
    optimizer.zero_grad();
    looptap::backward(run, loss(model->forward(x)).sum());
    optimizer.step();
    step.end();
  }

  /// What it has printed since.
  Names reports() const {
    Names found;
    std::istringstream lines(box.printed());
    const std::string start = "looptap: error: nan: ";
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with(start)) found.push_back(line.substr(start.size()));
    }
    return found;
  }

  Sandbox box;
  looptap::Run run;
  nn::Sequential model;
  torch::optim::SGD optimizer;
};

/// With a filter, the hook checks modules and traces no operators.
constexpr const char* by_module = "{module_filter: '*'}";
constexpr const char* raising_by_module = "{module_filter: '*', raise_exception: true}";

at::Tensor log_of_negative(const at::Tensor& x) { return (x - 2).log(); }
at::Tensor root_of_zero(const at::Tensor& x) { return (x - x.detach()).sqrt(); }
at::Tensor spoilt_batch() { return torch::ones({2, 4}).index_put_({0, 0}, NAN); }

TEST_CASE("log(-1) in layer 2 of 5 is reported once, however long it poisons the run") {
  bool broken = false;
  Guarded net([&](const at::Tensor& x) { return broken ? log_of_negative(x) : x * 1; }, by_module);
  for (int step = 0; step < 6; ++step) {
    broken = step == 3;
    net.step();
  }
  CHECK(net.reports() ==
        Names{"step 3, forward: 8 NaN in the output of 2 (Functional). Its inputs were sound."});
  net.run.close();
  CHECK(has(net.box.printed(), "3 steps had a NaN"));
}

TEST_CASE("sqrt(0) is blamed on its module's backward pass, before the update") {
  bool is_traced = false;
  SUBCASE("traced") { is_traced = true; }
  SUBCASE("by module") {}
  Guarded net(root_of_zero, is_traced ? "{raise_exception: true}" : raising_by_module);
  const at::Tensor before = net.model->parameters().back().clone();
  CHECK_THROWS_WITH(net.step(), doctest::Contains("nan: step 0, backward: "));
  CHECK_THROWS_WITH(
      net.step(),
      doctest::Contains(is_traced ? "root_of_zero(), in 2 (Functional), made "
                                  : "inf in the gradient of input 0 of 2 (Functional)"));
  CHECK(net.model->parameters().back().equal(before));
}

TEST_CASE("it throws from a plain loss.backward() too") {
  Guarded net(root_of_zero, "{raise_exception: true}");
  const auto step = net.run.step();
  CHECK_THROWS_AS(net.model->forward(torch::ones({2, 4})).sum().backward(), looptap::Error);
}

TEST_CASE("an infinite gradient, a bad loss and bad data are blamed on no module") {
  const auto first_report = [](const at::Tensor& x, const Function& loss,
                               const std::string& options = by_module) {
    Guarded net(unchanged, options);
    net.step(x, loss);
    return net.reports().empty() ? "" : net.reports().front();
  };
  const at::Tensor x = torch::ones({2, 4});
  CHECK(first_report(x, root_of_zero) ==
        "step 0, backward: 2 +inf in the gradient of the output of 4 (Linear). The loss, or other "
        "code that uses this output, made it.");
  CHECK(has(first_report(x, [](const at::Tensor& y) { return y - INFINITY; }),
            "step 0, loss: 1 -inf in the loss"));
  CHECK(first_report(
            x, [](const at::Tensor& y) { return y + INFINITY; }, "{allow_infinity: true}") == "");
  CHECK(has(first_report(spoilt_batch(), unchanged, "{}"),
            "in 0 (Linear), was given 1 NaN that came with the data"));
  CHECK(has(
      first_report(spoilt_batch(), unchanged, "{module_filter: '3'}"),
      "forward: 4 NaN in input 0 of 3 (Softmax). It comes from the data, or from code between"));
}

TEST_CASE("a mask of -inf is no fault until a whole row is masked") {
  at::Tensor mask = torch::eye(2, 4, torch::kBool);
  Guarded net([&](const at::Tensor& x) { return x.masked_fill(mask, -INFINITY); }, by_module);
  net.step();
  CHECK(net.reports().empty());
  mask = mask.clone().index_put_({1}, true);
  net.step();
  CHECK(net.reports() == Names{"step 1, forward: 4 NaN in the output of 3 (Softmax). Its input "
                               "held 5 -inf: is a whole row masked?"});
}

TEST_CASE("weights are checked before the first step and after each update") {
  Guarded net(unchanged);
  SUBCASE("first") {
    net.model->parameters().back().data().fill_(NAN);
    net.step();
    CHECK(has(net.reports().at(0), "step 0, weights: 1 NaN in the parameter 4.bias"));
  }
  SUBCASE("updated") {
    net.optimizer.param_groups()[0].options().set_lr(3e38);
    net.step();
    CHECK(has(net.reports().at(0), "step 0, update: aten::add_ in "));
    CHECK(has(net.reports().at(0), "wrote 1 -inf to the parameter 4.bias"));
  }
}

TEST_CASE("raw tensors and taps are checked, and a worker's fault is raised on the loop's thread") {
  const Sandbox box;
  looptap::Run run(box.config("debugging: {forward_hooks: [nan: {raise_exception: true}]}"));
  const at::Tensor point = torch::zeros({3}, torch::requires_grad());
  looptap::watch(run, point, "point");
  {
    const auto step = run.step();
    CHECK_THROWS_WITH(looptap::backward(run, point.sqrt().sum()),
                      doctest::Contains("It reached the gradient of the parameter point"));
  }
  point.mutable_grad().reset();
  {
    const auto step = run.step();
    std::thread([] { looptap::tap("reward", torch::full({1}, NAN)); }).join();
  }
  CHECK_THROWS_WITH(run.step().end(), doctest::Contains("1 NaN in reward (tap)"));
}

TEST_CASE("without gradients, modules are checked; a tap is traced like a loss") {
  Guarded net([](const at::Tensor& x) {
    const at::Tensor y = log_of_negative(x);
    return at::GradMode::is_enabled() ? looptap::tap("logarithm", y) : y;
  });
  const auto step = net.run.step();
  SUBCASE("evaluation") {
    const torch::NoGradGuard no_grad;
    net.model->forward(torch::ones({2, 4}));
    CHECK(net.reports() ==
          Names{"step 0, forward: 8 NaN in the output of 2 (Functional). Its inputs "
                "were sound. To name the operator, set 'operators: true'."});
  }
  SUBCASE("tap") {
    net.model->forward(torch::ones({2, 4}));
    CHECK(has(net.reports().at(0),
              "aten::log in test::log_of_negative(), in 2 (Functional), made 8"));
  }
}

TEST_CASE("a large weight that no forward pass reveals is found by a sweep, or at the end") {
  const Sandbox box;
  looptap::Run run(box.config("debugging: {forward_hooks: [nan]}"));
  nn::Embedding table(1000, 8);
  looptap::watch(run, *table);
  int steps = 20;
  SUBCASE("sweep") {}
  SUBCASE("end") { steps = 5; }
  for (int step = 0; step < steps; ++step) {
    const auto scope = run.step();
    table(torch::zeros({1}, torch::kLong)).sum().backward();
    if (step == 3)
      table->weight.data().mul_(torch::arange(1000.0).sub(999).unsqueeze(1).reciprocal());
  }
  CHECK(has(box.printed(), "step 3, update: ") == (steps == 20));
  run.close();
  CHECK(has(box.printed(), "in the parameter weight, which aten::mul_ in "));
}

TEST_CASE("passes on two threads at once are each traced to their own operator") {
  const Sandbox box;
  looptap::Run run(box.config("debugging: {forward_hooks: [nan]}"));
  const auto step = run.step();
  const auto train = [](const Function& middle) {
    const at::Tensor point = torch::zeros({64}, torch::requires_grad());
    for (int i = 0; i < 200; ++i) (i == 100 ? middle(point) : point.exp()).sum().backward();
  };
  std::thread other(train, log_of_negative);
  train(unchanged);
  other.join();
  CHECK(has(box.printed(), "step 0, forward: aten::log in test::log_of_negative() made 64 NaN"));
}

struct Several : nn::Module {
  nn::Linear inner = register_module("inner", nn::Linear(2, 2));
  std::string spoils;

  std::tuple<at::Tensor, at::Tensor, at::Tensor> forward(const at::Tensor& x) {
    LOOPTAP_FORWARD(x);
    const at::Tensor y = inner(spoils == "before" ? log_of_negative(x) : x);
    return {x.argmax(), spoils == "backward" ? root_of_zero(y) : y,
            y * (spoils == "output" ? NAN : 1)};
  }
};

TEST_CASE("in code, with tuple and integer outputs, and a module's own arithmetic") {
  Several model;
  const auto handle = looptap::register_nan_hooks(model, true);
  const auto pass = [&](const char* spoils) {
    model.spoils = spoils;
    std::get<1>(model.forward(torch::ones({2}))).sum().backward();
  };
  pass("");
  CHECK_THROWS_WITH(pass("output"),
                    "nan: step 1, forward: 2 NaN in output 2 of Several. Its inputs were sound.");
  CHECK_THROWS_WITH(pass("before"),
                    doctest::Contains("input 0 of inner (Linear). The code of Several made it."));
  CHECK_THROWS_WITH(
      pass("backward"),
      doctest::Contains("the output of inner (Linear). The code of Several made it."));
  pass("");

  const Sandbox box;
  Several quiet;
  quiet.spoils = "output";
  auto printing = looptap::register_nan_hooks(quiet);
  quiet.forward(torch::ones({2}));
  quiet.forward(torch::ones({2}));
  CHECK(box.printed() ==
        "looptap: error: nan: step 0, forward: 2 NaN in output 2 of Several. Its inputs were "
        "sound.\n");
}

TEST_CASE("counts that a device would hold back are read once, at the end of the backward pass") {
  // The CPU counts this type with the operators that a GPU uses for all.
  const auto deferred = [](const at::Tensor& x) {
    looptap::tap("first", torch::full({3}, NAN).to(at::kFloat8_e4m3fnuz));
    return log_of_negative(x);
  };
  Guarded net(deferred, raising_by_module);
  auto step = net.run.step();
  const at::Tensor loss = net.model->forward(torch::ones({2, 4})).sum();
  SUBCASE("ours") {
    CHECK_THROWS_WITH(looptap::backward(net.run, loss),
                      doctest::Contains("3 NaN in 2.first (tap)"));
  }
  SUBCASE("plain") {
    CHECK_THROWS_WITH(loss.backward(), doctest::Contains("3 NaN in 2.first (tap)"));
  }
}

TEST_CASE("every float type and layout is counted as LibTorch counts it") {
  nn::Identity model;
  const auto handle = looptap::register_nan_hooks(*model, true);
  std::mt19937 random(1);  // NOLINT(*-random-generator-seed)
  for (const at::ScalarType type : {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16,
                                    at::kFloat8_e5m2, at::kFloat8_e4m3fn, at::kComplexFloat}) {
    for (int round = 0; round < 60; ++round) {
      const auto size = static_cast<std::int64_t>(2 + (random() % 700));
      const double largest = type == at::kFloat8_e4m3fn ? 448 : 57344;
      at::Tensor values = torch::full({size}, round % 2 == 0 ? largest : -largest);
      CHECK_NOTHROW(model(values.to(type)));
      const bool is_nan = round % 3 != 0 || type == at::kFloat8_e4m3fn;
      values[round < 10 ? size - 1 : static_cast<std::int64_t>(random() % size)] =
          is_nan ? NAN : INFINITY;
      at::Tensor given = values.to(type);
      if (round % 5 == 0 && given.element_size() > 1)
        given = torch::stack({given, given}, 1).select(1, 1);
      if (round % 7 == 0 && type == at::kFloat) given = given.to_sparse();
      CHECK_THROWS_WITH(model(given), doctest::Contains(is_nan ? ": 1 NaN in" : ": 1 +inf in"));
    }
  }
  CHECK_NOTHROW(model(torch::tensor({1.0, 2.0, std::nan("")}).slice(0, 0, 2)));
  CHECK_NOTHROW(model(torch::empty({0})));
}

}  // namespace
}  // namespace test
